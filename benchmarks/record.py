"""Writes a benchmark's result into its place in docs/measurements.md."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "measurements.md"


def record(name, frame):
    """Print the data frame, and put it between the page's two comments that bear this name."""
    table = frame.to_markdown(index=False, disable_numparse=True)
    print(table)
    pattern = f"(<!-- {name} -->).*?(<!-- end of {name} -->)"
    text = PAGE.read_text(encoding="utf-8")
    text, count = re.subn(pattern, lambda m: f"{m[1]}\n{table}\n{m[2]}", text, flags=re.S)
    if count != 1:
        raise ValueError(f"{PAGE.name} has no place for {name!r}.")
    PAGE.write_text(text, encoding="utf-8")
