"""Writes a benchmark's result into its place in docs/measurements.md."""

from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[1] / "docs" / "measurements.md"


def record(name, frame, keys=0):
    """Print the data frame, and put it between the page's two comments that bear this name.

    If its first ``keys`` columns name a row, the page's other rows stay.
    """
    print(frame.to_string(index=False), flush=True)
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
    old, end, after = rest.partition(f"<!-- end of {name} -->")
    if not end:
        raise ValueError(f"{PAGE.name} has no place for {name!r}.")
    rows = frame.astype(str).to_numpy().tolist()
    if keys:
        kept = [[cell.strip() for cell in line.split("|")[1:-1]] for line in old.splitlines()[2:]]
        rows = list({tuple(row[:keys]): row for row in kept + rows}.values())
    table = pd.DataFrame(rows, columns=frame.columns)
    table = table.to_markdown(index=False, disable_numparse=True)
    PAGE.write_text(f"{before}{start}{table}\n{end}{after}", encoding="utf-8")
