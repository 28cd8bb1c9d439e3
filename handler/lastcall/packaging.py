"""Builds the Lambda deployment package, for `lastcall package` and for `sam build`.

The package holds lastcall's code, its dependencies without the parts that are never loaded, and
bytecode. For SAM, `uv run` runs this file as a script with nothing installed, and gives uv's own
path in the variable UV. So the top of this file imports only the standard library.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

LAMBDA_PYTHON = "3.13"
SERVICES = ("autoscaling", "dynamodb", "ec2", "eks", "elb", "elbv2", "events", "sns", "sqs", "sts")
_NEVER_LOADED = (
    "bin",
    ".lock",
    "*.dist-info/RECORD",  # These four say how it was installed, which can differ between two runs.
    "*.dist-info/INSTALLER",
    "*.dist-info/REQUESTED",
    "*.dist-info/direct_url.json",
    "aiohttp*",
    "boto3/examples",
    "botocore/data/*/*/examples-1.json",
    "kubernetes/aio",
    "kubernetes/client/api/[a-z]*.py",  # Generated classes. Requests are plain JSON.
    "kubernetes/client/models/v[12][a-z_]*.py",
    "tzdata*",
)

Warn = Callable[[str], object]


class BuildError(Exception):
    """The Lambda package could not be built. The message can be shown to the user."""


def build_zip(code: Path, requirements: Path, output: Path, warn: Warn) -> str:
    """Builds the Lambda package as a zip file, and returns the file's SHA-256.

    An existing file at `output` is replaced only after the build has succeeded.
    """
    from uv import find_uv_bin

    uv = find_uv_bin()
    try:
        with tempfile.TemporaryDirectory(prefix=".lastcall-", dir=output.parent) as folder:
            package = Path(folder, "package").absolute()
            archive = Path(folder, "package.zip")
            build_folder(uv, code, requirements, package, warn)
            zip_folder(package, archive)
            archive.replace(output)
    except OSError as error:
        raise BuildError(f"{output} cannot be written: {error.strerror or error}.") from error
    return hashlib.sha256(output.read_bytes()).hexdigest()


def build_folder(uv: str, code: Path, requirements: Path, package: Path, warn: Warn) -> None:
    """Fills the folder `package` with lastcall's code, its dependencies and their bytecode."""
    # SAM does not tell a Makefile the architecture. Extension modules carry it in their file names,
    # so the package can hold both kinds, and runs on either architecture.
    _install(uv, requirements, package, "aarch64")
    with tempfile.TemporaryDirectory() as other:
        _install(uv, requirements, Path(other), "x86_64")
        for extension in Path(other).rglob("*.so"):
            shutil.copyfile(extension, package / extension.relative_to(other))
    shutil.copytree(
        code, package / "lastcall", ignore=shutil.ignore_patterns("__pycache__", ".*", "*~")
    )
    _prune(package)
    _compile(uv, package, warn)


def _install(uv: str, requirements: Path, target: Path, architecture: str) -> None:
    done = _run(
        uv,
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--link-mode=copy",
        "--only-binary=:all:",
        f"--python={sys.executable}",
        f"--python-version={LAMBDA_PYTHON}",
        f"--python-platform={architecture}-manylinux_2_28",
        "--requirement",
        requirements.absolute(),
        "--target",
        target,
    )
    if done.returncode:
        cause = " ".join(done.stderr.split())[-600:]
        raise BuildError(f"uv could not download the Lambda function's dependencies: {cause}")


def _prune(package: Path) -> None:
    """Deletes the files that the function never loads, such as other AWS services' models."""
    unused = [path for pattern in _NEVER_LOADED for path in package.glob(pattern)]
    unused += filter(Path.is_dir, package.glob("botocore/data/*/"))
    for path in unused:
        if path.is_dir() and path.name not in SERVICES:
            shutil.rmtree(path)
        elif path.is_file():
            path.unlink()


def _compile(uv: str, package: Path, warn: Warn) -> None:
    """Adds bytecode to the package, because Lambda cannot write any on its read-only disk.

    Python is told not to compare the bytecode with its source, because a zip loses file times.
    """
    python = find_lambda_python(uv)
    if python is None:
        warn(
            f"Python {LAMBDA_PYTHON} was not found, so the Lambda package has no bytecode. The "
            "package works, but each cold start is slower. To avoid that, run "
            f"`uv python install {LAMBDA_PYTHON}` and build again."
        )
        return
    # With several processes or a random hash seed, the same source could give different bytes.
    options = "-q", "-f", "--invalidation-mode=unchecked-hash", "-s", package
    done = _run(python, "-S", "-m", "compileall", *options, package, PYTHONHASHSEED="0")
    if done.returncode:
        raise BuildError(f"{python} could not compile the Lambda package: {done.stdout[-600:]}")


def find_lambda_python(uv: str) -> str | None:
    """Returns the path of a Python with Lambda's version, or None if uv finds none.

    uv looks first in the folder of the variable PYTHON, or else in that of the running Python.
    """
    first = Path(shutil.which(os.environ.get("PYTHON", "")) or sys.executable).parent
    search = _run(
        uv,
        "python",
        "find",
        "--no-project",
        f"cpython@{LAMBDA_PYTHON}",
        PATH=os.pathsep.join([str(first), *os.get_exec_path()]),
        UV_PYTHON_PREFERENCE="system",
        UV_MANAGED_PYTHON="false",  # A user's "true" would clash with that preference.
        PYENV_VERSION=LAMBDA_PYTHON,  # pyenv's shims run only the version that is selected.
    )
    return search.stdout.strip() or None


def zip_folder(package: Path, archive: Path) -> None:
    """Zips a folder reproducibly, so that the same files always give the same bytes.

    A symbolic link is stored as the file that it points to.
    """
    names = sorted(
        file.relative_to(package).as_posix() for file in package.rglob("*") if file.is_file()
    )
    with zipfile.ZipFile(archive, "w") as files:
        for name in names:
            entry = zipfile.ZipInfo(name)  # Dated 1980.
            entry.create_system = 3  # Unix.
            entry.external_attr = 0o100644 << 16
            files.writestr(entry, (package / name).read_bytes(), zipfile.ZIP_DEFLATED)


def _run(*command: str | Path, **variables: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


if __name__ == "__main__":
    try:
        folder = Path(sys.argv[1]).absolute()
        build_folder(os.environ["UV"], Path("lastcall"), Path("requirements.txt"), folder, print)
    except BuildError as failure:
        sys.exit(str(failure))
