"""`python -m tools.settings`: rewrites the files that differ from the fields."""

from tools.settings.files import ROOT, generate
from tools.settings.parameters import read_parameters

for file, text in generate(read_parameters()).items():
    if text != file.read_text(encoding="utf-8"):
        file.write_text(text, encoding="utf-8")
        print(f"Wrote {file.relative_to(ROOT)}")
