"""Builds the Lambda package with SAM, and runs it so that it cannot import the checkout."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.binaries import conda_bin
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.sandbox import Sandbox

_NOT_IMPORTED = "/(site-packages|test|idlelib)/"
SAM = ("uvx", "--quiet", "--from", "aws-sam-cli==1.170.0", "sam")


@dataclass(frozen=True)
class Artifact:
    """A built Lambda package, with the Python and the runtime client that run it."""

    package: Path
    python: Path
    runtime_client: Path

    @property
    def command(self) -> list[str]:
        """The Python command, with no site-packages and no writing of bytecode, as on Lambda."""
        return [str(self.python), "-S", "-B"]

    def deploy(self, sandbox: Sandbox) -> None:
        """Has the sandbox run this package as its main function."""
        assert isinstance(sandbox.function, UnderLambda)
        self.run_in(sandbox.function)

    def run_in(self, function: UnderLambda) -> None:
        function.python = self.command
        function.task_root = self.package
        function.variables = {"PYTHONPATH": str(self.runtime_client)}


def sam(folder: Path, *arguments: str) -> None:
    """Runs SAM in a folder, with Lambda's Python on the PATH."""
    _run([*SAM, *arguments], folder)


def build_artifact(checkout: Path, folder: Path) -> Artifact:
    """Builds the checkout's package with `sam build`, in `folder`."""
    source = folder / "source"
    shutil.copytree(checkout / "handler", source / "handler")
    shutil.copy(checkout / "template.yaml", source)
    sam(source, "validate", "--lint", "--region", "eu-west-1")
    sam(source, "build", "--build-dir", str(folder / "build"))
    shutil.rmtree(source)
    # A zip file, as Lambda gets it, does not keep the files' times.
    for file in (folder / "build").rglob("*.py"):
        os.utime(file, (0, 0))

    return runnable(folder / "build" / "Function")


def runnable(package: Path) -> Artifact:
    """Returns the package with Lambda's Python and runtime client, which are fetched once."""
    python = lambda_python()
    release = version("awslambdaric")
    client = python.parents[1] / f"awslambdaric-{release}"
    with FileLock(f"{client}.lock"):
        if not (client / ".complete").exists():
            install = [str(python), "-m", "pip", "install", "--upgrade", "--target", str(client)]
            _run([*install, f"awslambdaric=={release}"], package)
            # conda's bytecode is stale once unpacked, and `command` writes none.
            library = python.parents[1] / "lib/python3.13"
            _run([str(python), "-m", "compileall", "-qx", _NOT_IMPORTED, str(library)], package)
            (client / ".complete").touch()
    return Artifact(package, python, client)


def lambda_python() -> Path:
    return conda_bin("python-3.13", ["python=3.13", "pip"]) / "python3.13"


def _run(command: list[str], folder: Path) -> None:
    path = os.pathsep.join([os.environ["PATH"], str(lambda_python().parent)])
    env = {"PATH": path, "PYTHON": str(lambda_python()), "SAM_CLI_TELEMETRY": "0"}
    done = subprocess.run(
        command, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SandboxError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
