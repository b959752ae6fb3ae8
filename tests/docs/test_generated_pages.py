import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["families.md", "reference.md"])
def test_the_page_is_what_the_code_says(page):
    write = runpy.run_path(str(DOCS / "generate.py"))["PAGES"][page]
    assert (DOCS / page).read_text("utf-8") == write(), "Run: python docs/generate.py"
