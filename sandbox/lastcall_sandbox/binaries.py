"""Finds the Kubernetes binaries, or fetches them from conda-forge into the user's cache."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from lastcall_sandbox.errors import SandboxError

KUBERNETES = "1.34.3"
_PACKAGES = (f"kubernetes-server={KUBERNETES}", f"kubernetes-client={KUBERNETES}", "etcd=3.4.16")
_NEEDED = ("etcd", "kube-apiserver", "kube-controller-manager")


def kube_bin() -> Path:
    """Returns the folder with etcd and the Kubernetes binaries, and fetches them if needed."""
    given = os.environ.get("LASTCALL_KUBE_BIN")
    if not given:
        return conda_bin(f"kubernetes-{KUBERNETES}", _PACKAGES)
    folder = Path(given).expanduser().absolute()
    if missing := [name for name in _NEEDED if not os.access(folder / name, os.X_OK)]:
        raise SandboxError(
            f"LASTCALL_KUBE_BIN is {given!r}, which has no {', '.join(missing)}. "
            "Set it to a folder that has these programs, or unset it to download them."
        )
    return folder


def conda_bin(name: str, packages: Sequence[str]) -> Path:
    """Returns the bin folder of a cached conda-forge environment, and creates it if needed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lastcall"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / name
    completed = prefix / ".complete"
    with FileLock(cache / f"{name}.lock"):
        if not completed.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
            with Progress(*columns, console=Console(stderr=True)) as progress:
                task = progress.add_task(
                    f"Downloading {name} from conda-forge (first run only)", total=None
                )
                _install(prefix, packages)
                progress.update(task, total=1, completed=1)
            completed.touch()
    return prefix / "bin"


def _install(prefix: Path, packages: Sequence[str]) -> None:
    try:
        asyncio.run(_solve_and_install(prefix, packages))
    except Exception as error:
        raise SandboxError(
            f"Could not fetch {', '.join(packages)} from conda-forge: {str(error).strip()}\n"
            f"If you cannot reach conda-forge, set LASTCALL_KUBE_BIN to a folder "
            f"with {', '.join(_NEEDED)}."
        ) from error


async def _solve_and_install(prefix: Path, packages: Sequence[str]) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
