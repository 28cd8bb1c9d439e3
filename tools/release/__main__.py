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
parser.add_argument("tag", help="v and the version, such as v1.2.0. It need not exist yet.")
parser.add_argument("--output", type=Path, default=ROOT / "dist", help="A new or empty folder.")
parser.add_argument("--publish", action="store_true", help="Make the GitHub release too, with gh.")
given = parser.parse_args()

try:
    with tempfile.TemporaryDirectory(prefix="lastcall-release-") as folder:
        source = Path(folder)
        export_head(ROOT, given.tag, source)
        notes = notes_for(given.tag, source)
        assets = build_assets(source, given.tag.removeprefix("v"), given.output.absolute())
    for asset in assets:
        print(f"Wrote {asset}")
    if given.publish:
        publish = ["gh", "release", "create", given.tag, "--verify-tag", "--title", given.tag]
        print(run([*publish, "--notes", notes, *map(str, assets)], ROOT).decode(), end="")
except (BuildError, OSError) as failure:
    sys.exit(f"Error: {failure}")
