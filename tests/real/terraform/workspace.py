"""A folder in which real Terraform and Helm, from conda-forge, run against the sandbox."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.paths import ROOT

PACKAGES = (
    "terraform=1.15.5",
    "terraform-provider-aws=6.46.0",
    "terraform-provider-helm=3.1.2",
    "terraform-provider-random=3.9.0",
    "kubernetes-helm",
    "kustomize",
)
AWS_PROVIDER = """
provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
}
"""


@dataclass
class Workspace:
    folder: Path
    binaries: Path

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def copy(self, source, name):
        shutil.copytree(ROOT / source, self.folder / name, dirs_exist_ok=True)

    def run(self, program, *arguments, check=True, **variables):
        folders = (self.binaries, Path(sys.executable).parent, os.defpath)
        environment = os.environ | {
            "PATH": os.pathsep.join(map(str, folders)),
            "HOME": str(self.folder),
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_CONFIG_FILE": os.devnull,
            "TF_CLI_ARGS": "-no-color",
            # The AWS provider's switch for its own tests: it then polls with no pause. It would
            # wait minutes for SQS to become consistent, which the sandbox is at once.
            "VCR_MODE": "REPLAY_ONLY",
            "VCR_PATH": str(self.folder),
            "KUBE_CONFIG_PATH": os.environ["KUBECONFIG"],
            **variables,
        }
        done = subprocess.run(
            [program, *arguments],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert not (check and done.returncode), done.stdout
        return done

    def init(self):
        self.run("terraform", "init", f"-plugin-dir={self.binaries.parent / 'plugins'}")

    def apply(self, *arguments, **variables):
        return self.run("terraform", "apply", "-auto-approve", *arguments, **variables)

    def destroy(self, *arguments, **variables):
        return self.run("terraform", "destroy", "-auto-approve", *arguments, **variables)
