"""The docs' examples run, their links lead somewhere, and their tables are current."""

import re
import runpy

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", text, re.S)),
        {"__name__": "__main__"},
    )
    links = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_generated_tables_are_current():
    tables = runpy.run_path(str(ROOT / "docs" / "tables.py"))
    assert len(set(tables["ARM_NN_LAYERS"].split())) == 78
    for path, text in tables["pages"]():
        assert path.read_text(encoding="utf-8") == text, "run make docs"
