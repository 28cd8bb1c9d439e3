"""Builds the function's package, for `lastcall package` and for `sam build`.

SAM runs this file as a script, with any Python and nothing installed. So it imports only the
standard library.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

LAMBDA_PYTHON = "3.13"
SERVICES = ("autoscaling", "dynamodb", "ec2", "eks", "elb", "elbv2", "events", "sns", "sqs", "sts")
# SAM does not tell a Makefile the architecture. Extension modules carry it in their file names,
# so the package holds both kinds, and runs with either value of the parameter.
_ARCHITECTURES = ("aarch64", "x86_64")
_NOT_IN_THE_FUNCTION = ("cli", "drill", "packaging.py", "__pycache__", ".*", "*~")
_NEVER_LOADED = (
    "bin",
    ".lock",
    "*.dist-info/RECORD",  # These four differ between pip and uv, or between two runs.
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
    """Its message is fit to show."""


def build_zip(code: Path, requirements: Path, output: Path, warn: Warn) -> str:
    """Returns its SHA-256. An earlier file is replaced only by a whole one."""
    try:
        with tempfile.TemporaryDirectory(prefix=".lastcall-", dir=output.parent) as folder:
            package, archive = Path(folder, "package").absolute(), Path(folder, "package.zip")
            build_folder(code, requirements, package, warn)
            _zip(package, archive)
            archive.replace(output)
    except OSError as error:
        raise BuildError(f"{output} cannot be written: {error.strerror or error}.") from error
    return hashlib.sha256(output.read_bytes()).hexdigest()


def build_folder(code: Path, requirements: Path, package: Path, warn: Warn) -> None:
    first, second = _ARCHITECTURES
    _install(requirements, package, first)
    with tempfile.TemporaryDirectory() as other:
        _install(requirements, Path(other), second)
        for extension in Path(other).rglob("*.so"):
            shutil.copyfile(extension, package / extension.relative_to(other))
    shutil.copytree(
        code, package / "lastcall", ignore=shutil.ignore_patterns(*_NOT_IN_THE_FUNCTION)
    )
    _prune(package)
    _compile(package, warn)


def _install(requirements: Path, target: Path, architecture: str) -> None:
    flags = ["--quiet", "--no-deps", "--only-binary", ":all:", "--python-version", LAMBDA_PYTHON]
    flags += ["--requirement", str(requirements.absolute()), "--target", str(target)]
    if uv := _uv():
        command = [uv, "pip", "install", "--python", sys.executable, "--link-mode", "copy", *flags]
        command += ["--python-platform", f"{architecture}-manylinux_2_28"]
    else:
        command = [*_pip(), "install", "--no-compile", "--disable-pip-version-check", *flags]
        for platform in ("manylinux_2_28", "manylinux_2_17", "manylinux2014"):
            command += ["--platform", f"{platform}_{architecture}"]
    done = _run(command)
    if done.returncode:
        said = " ".join(done.stderr.split())[-600:]
        raise BuildError(f"The function's dependencies could not be fetched: {said}")


def _uv() -> str | None:
    found = os.environ.get("UV") or shutil.which("uv")
    return found if found and _run([found, "--version"]).returncode == 0 else None


def _pip() -> list[str]:
    """An environment that uv or pipx made has none, but the Python beneath it may."""
    for python in (sys.executable, Path(sys.base_prefix, "bin", "python3"), "python3"):
        if _run([str(python), "-m", "pip", "--version"]).returncode == 0:
            return [str(python), "-m", "pip"]
    ensurepip = importlib.util.find_spec("ensurepip")
    for wheel in (
        Path(ensurepip.origin or "").parent.glob("_bundled/pip-*.whl") if ensurepip else ()
    ):
        return [sys.executable, str(wheel / "pip")]
    raise BuildError("The build needs uv or pip. Install either.")


def _prune(package: Path) -> None:
    unused = [path for pattern in _NEVER_LOADED for path in package.glob(pattern)]
    unused += [path for path in package.glob("botocore/data/*/") if path.is_dir()]
    for path in unused:
        if path.is_dir() and path.name not in SERVICES:
            shutil.rmtree(path)
        elif path.is_file():
            path.unlink()


def _compile(package: Path, warn: Warn) -> None:
    """Lambda cannot write bytecode, and a zip file loses the times that would validate it."""
    python = find_lambda_python()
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


def find_lambda_python() -> str | None:
    """Each is tried, as a name on the PATH may be only a pyenv shim."""
    probe = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2])"
    for python in _pythons():
        if (
            python
            and _run([python, "-IS", "-c", probe]).stdout.strip() == f"cpython {LAMBDA_PYTHON}"
        ):
            return python
    return None


def _pythons() -> Iterator[str]:
    name = f"python{LAMBDA_PYTHON}"
    yield os.environ.get("PYTHON", "")
    yield sys.executable
    yield from (str(Path(folder, name)) for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
    yield from map(str, sorted(pyenv.glob(f"versions/*/bin/{name}"), reverse=True))
    if uv := _uv():
        yield _run([uv, "python", "find", "--no-project", LAMBDA_PYTHON]).stdout.strip()


def _zip(package: Path, archive: Path) -> None:
    names = sorted(
        one.relative_to(package).as_posix() for one in package.rglob("*") if one.is_file()
    )
    with zipfile.ZipFile(archive, "w") as files:
        for name in names:
            entry = zipfile.ZipInfo(name)  # Dated 1980.
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            files.writestr(entry, (package / name).read_bytes(), zipfile.ZIP_DEFLATED)


def _run(command: list[str], **variables: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


if __name__ == "__main__":
    try:
        build_folder(
            Path("lastcall"), Path("requirements.txt"), Path(sys.argv[1]).absolute(), print
        )
    except BuildError as failure:
        sys.exit(str(failure))
