"""Runs the tutorial, and saves its figures: `python docs/pictures.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {})
for number, path in zip(plt.get_fignums(), re.findall(r"\((\S+\.png)\)", page), strict=True):
    plt.figure(number).savefig(DOCS / path, dpi=100)
