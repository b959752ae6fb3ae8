"""Every Python block of the manual runs, a page at a time, and prints what an output block after it shows."""

import re
import shutil
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.exists()]
BLOCK = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text output\n(?P<output>.*?)^```$)?", re.M | re.S)
LINK = re.compile(r"\]\((?!https?:|#)([^)#\s]+)")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        # The padding makes a traceback give the line in the page.
        padding = "\n" * text.count("\n", 0, block.start("code"))
        exec(compile(padding + block["code"], str(page), "exec"), vars(module))
        printed = capsys.readouterr().out
        if block["output"] is not None:
            assert printed == block["output"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    assert [target for target in LINK.findall(prose) if not (page.parent / target).exists()] == []
