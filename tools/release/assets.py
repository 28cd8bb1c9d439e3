"""Builds the files of a release. docs/install.md says how each is used."""

import hashlib
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NoReturn

from uv import find_uv_bin

from lastcall.packaging import BuildError, build_zip, zip_folder
from tools.release.source import run

_CYCLONEDX = "cyclonedx-bom==9.0.2"


def build_assets(source: Path, version: str, output: Path) -> list[Path]:
    """Builds the release's files from `source` into the empty folder `output`, and lists them."""
    output.mkdir(parents=True, exist_ok=True)
    if any(output.iterdir()):
        raise BuildError(f"{output} is not empty. Give --output a new or empty folder.")
    function = output / f"lastcall-function-{version}.zip"
    handler = source / "handler"
    build_zip(handler / "lastcall", handler / "requirements.txt", function, _refuse)

    write_sbom(function, output / f"lastcall-function-{version}.cdx.json")

    template = prebuilt((source / "template.yaml").read_text(encoding="utf-8"), function.name)
    (output / f"lastcall-template-{version}.yaml").write_text(template, encoding="utf-8")
    zip_folder(source / "infra/terraform", output / f"lastcall-terraform-{version}.zip")

    # uv puts a .gitignore beside the wheel, so that is built elsewhere.
    run([find_uv_bin(), "build", "--quiet", "--wheel"], source)
    (wheel,) = source.glob("dist/*.whl")
    shutil.copy(wheel, output)

    assets = sorted(output.iterdir())
    sums = output / "SHA256SUMS"
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in assets)
    sums.write_text("".join(lines), encoding="utf-8")
    return [*assets, sums]


def write_sbom(package: Path, sbom: Path) -> None:
    """Writes the libraries that are in the zip, with their licences, as a CycloneDX file."""
    uv = find_uv_bin()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run([uv, "venv", "--quiet", "--python", sys.executable, "."], folder)
        with zipfile.ZipFile(package) as files:
            files.extractall(next(folder.glob("lib/*/site-packages")))
        scan = [uv, "tool", "run", "--quiet", "--from", _CYCLONEDX, "cyclonedx-py", "environment"]
        sbom.write_bytes(run([*scan, "--output-reproducible", name], folder))


def prebuilt(template: str, package: str) -> str:
    """Returns the template with the zip as each function's code, so that it needs no build."""
    unbuilt = re.sub(r"(?m)^    Metadata:\n      BuildMethod: .*\n(      .*\n)*", "", template)
    return unbuilt.replace("CodeUri: handler/", f"CodeUri: {package}")


def _refuse(warning: str) -> NoReturn:
    raise BuildError(f"The release was not built, because its zip gave this warning: {warning}")
