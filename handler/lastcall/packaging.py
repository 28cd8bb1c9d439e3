"""Builds the function's package, for `lastcall package` and for `sam build`.

For SAM, `uv run` runs this file as a script, with nothing installed, and gives its own path in UV.
So the top of it imports only the standard library.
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
# SAM does not tell a Makefile the architecture. Extension modules carry it in their file names,
# so the package holds both kinds, and runs with either value of the parameter.
_ARCHITECTURES = ("aarch64", "x86_64")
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
    """A build that failed. Its message is fit to show."""


def build_zip(code: Path, requirements: Path, output: Path, warn: Warn) -> str:
    """Writes the zip, and returns its SHA-256. An earlier file is replaced only by a whole one."""
    from uv import find_uv_bin

    uv = find_uv_bin()
    try:
        with tempfile.TemporaryDirectory(prefix=".lastcall-", dir=output.parent) as folder:
            package, archive = Path(folder, "package").absolute(), Path(folder, "package.zip")
            build_folder(uv, code, requirements, package, warn)
            zip_folder(package, archive)
            archive.replace(output)
    except OSError as error:
        raise BuildError(f"{output} cannot be written: {error.strerror or error}.") from error
    return hashlib.sha256(output.read_bytes()).hexdigest()


def build_folder(uv: str, code: Path, requirements: Path, package: Path, warn: Warn) -> None:
    first, second = _ARCHITECTURES
    _install(uv, requirements, package, first)
    with tempfile.TemporaryDirectory() as other:
        _install(uv, requirements, Path(other), second)
        for extension in Path(other).rglob("*.so"):
            shutil.copyfile(extension, package / extension.relative_to(other))
    litter = shutil.ignore_patterns("__pycache__", ".*", "*~")
    shutil.copytree(code, package / "lastcall", ignore=litter)
    _prune(package)
    _compile(uv, package, warn)


def _install(uv: str, requirements: Path, target: Path, architecture: str) -> None:
    command = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--link-mode", "copy"]
    command += ["--no-deps", "--only-binary", ":all:", "--python-version", LAMBDA_PYTHON]
    command += ["--python-platform", f"{architecture}-manylinux_2_28"]
    done = _run([*command, "--requirement", str(requirements.absolute()), "--target", str(target)])
    if done.returncode:
        said = " ".join(done.stderr.split())[-600:]
        raise BuildError(f"The function's dependencies could not be fetched: {said}")


def _prune(package: Path) -> None:
    unused = [path for pattern in _NEVER_LOADED for path in package.glob(pattern)]
    unused += [path for path in package.glob("botocore/data/*/") if path.is_dir()]
    for path in unused:
        if path.is_dir() and path.name not in SERVICES:
            shutil.rmtree(path)
        elif path.is_file():
            path.unlink()


def _compile(uv: str, package: Path, warn: Warn) -> None:
    """Adds bytecode, as Lambda cannot. It goes unchecked, as a zip loses the files' times."""
    python = find_lambda_python(uv)
    if python is None:
        warn(
            f"No Python {LAMBDA_PYTHON} was found, so the package has no bytecode. It works, but "
            f"each cold start is slower. To get one: uv python install {LAMBDA_PYTHON}"
        )
        return
    # One process and one seed, or the same source could give other bytes.
    command = [python, "-S", "-m", "compileall", "-q", "-f", "-s", str(package), str(package)]
    done = _run([*command, "--invalidation-mode", "unchecked-hash"], PYTHONHASHSEED="0")
    if done.returncode:
        raise BuildError(f"{python} could not compile the package: {done.stdout[-600:]}")


def find_lambda_python(uv: str) -> str | None:
    """The Python 3.13 that uv finds. It looks beside PYTHON first, or else beside this Python."""
    first = Path(shutil.which(os.environ.get("PYTHON", "")) or sys.executable).parent
    found = _run(
        [uv, "python", "find", "--no-project", f"cpython@{LAMBDA_PYTHON}"],
        PATH=os.pathsep.join([str(first), *os.get_exec_path()]),
        UV_PYTHON_PREFERENCE="system",
        UV_MANAGED_PYTHON="false",  # A user's "true" would clash with that preference.
        PYENV_VERSION=LAMBDA_PYTHON,  # pyenv's shims run only the version that is selected.
    )
    return found.stdout.strip() or None


def zip_folder(package: Path, archive: Path) -> None:
    """The same files always give the same bytes. A link becomes the file that it points to."""
    names = sorted(
        file.relative_to(package).as_posix() for file in package.rglob("*") if file.is_file()
    )
    with zipfile.ZipFile(archive, "w") as files:
        for name in names:
            entry = zipfile.ZipInfo(name)  # Dated 1980.
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            files.writestr(entry, (package / name).read_bytes(), zipfile.ZIP_DEFLATED)


def _run(command: list[str], **variables: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


if __name__ == "__main__":
    try:
        folder = Path(sys.argv[1]).absolute()
        build_folder(os.environ["UV"], Path("lastcall"), Path("requirements.txt"), folder, print)
    except BuildError as failure:
        sys.exit(str(failure))
