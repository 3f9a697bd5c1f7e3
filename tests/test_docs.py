"""Every Python example in the README and the manual runs, and the reference is whole."""

import re
import runpy
from pathlib import Path

import pytest

import jaxcart as jc

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.thorough
@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(EXAMPLES[page]), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def test_the_reference_has_every_public_name():
    written = (ROOT / "docs/api.rst").read_text(encoding="utf-8")
    assert set(jc.__all__) <= set(re.findall(r":: jaxcart\.(\w+)$", written, re.M))
