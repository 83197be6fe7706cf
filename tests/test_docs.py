"""The docs' examples and commands run, links lead somewhere, and tables are current."""

import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT
from models.samples import SHARED

from opsapi.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REAL_MODELS = re.compile("mobilenet_|mlperf_|face_landmark_")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    if REAL_MODELS.search(text) and "```console" in text and not SHARED.exists():
        pytest.skip("its commands need the real models")
    for runtime in re.findall(r"^from (tflite_micro|ai_edge_litert)", text, re.M):
        pytest.importorskip(runtime)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for file in SHARED.glob("*.*"):
        if file.name in text:
            shutil.copyfile(file, file.name)
    names = {"__name__": "__main__"}
    for language, block in re.findall(r"```(python|console)\n(.*?)```", text, re.S):
        if language == "python":
            exec(block, names)
            continue
        for command in re.findall(r"^\$ opsapi (.*)", block.replace("\\\n", ""), re.M):
            assert main(shlex.split(command, comments=True)) in (0, 3), command


def test_every_page_is_in_the_readme_and_in_the_site():
    pages = {page.name for page in (ROOT / "docs").glob("*.md")}
    for index in "README.md", "mkdocs.yml":
        text = (ROOT / index).read_text(encoding="utf-8")
        assert pages - set(re.findall(r"[\w-]+\.md", text)) == set(), index


def test_generated_tables_are_current():
    tables = runpy.run_path(str(ROOT / "docs" / "tables.py"))
    assert len(set(tables["ARM_NN_LAYERS"].split())) == 78
    for path, text in tables["pages"]():
        assert path.read_text(encoding="utf-8") == text, "run make docs"
