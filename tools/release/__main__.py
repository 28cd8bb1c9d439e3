"""`python -m tools.release TAG`: builds the release of the commit that is checked out."""

import argparse
import sys
import tempfile
from pathlib import Path

from lastcall.packaging import BuildError
from tools.release.assets import build_assets
from tools.release.source import export_head, notes_for, run

ROOT = Path(__file__).parents[2]

parser = argparse.ArgumentParser("python -m tools.release", description=__doc__)
parser.add_argument("tag", help="The release's tag, such as v1.2.0. It need not exist yet.")
parser.add_argument("--output", type=Path, default=ROOT / "dist", help="A new or empty folder.")
parser.add_argument(
    "--publish", action="store_true", help="Also create the GitHub release, with gh."
)
arguments = parser.parse_args()

try:
    with tempfile.TemporaryDirectory(prefix="lastcall-release-") as folder:
        source = Path(folder)
        export_head(ROOT, arguments.tag, source)
        notes = notes_for(arguments.tag, source)
        assets = build_assets(source, arguments.tag.removeprefix("v"), arguments.output.absolute())
    for asset in assets:
        print(f"Wrote {asset}")
    if arguments.publish:
        publish = [
            "gh",
            "release",
            "create",
            arguments.tag,
            "--verify-tag",
            "--title",
            arguments.tag,
        ]
        print(run([*publish, "--notes", notes, *map(str, assets)], ROOT).decode(), end="")
except (BuildError, OSError) as failure:
    sys.exit(f"Error: {failure}")
