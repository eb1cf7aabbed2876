"""The manual is true: its commands, code and notebooks run, and its generated pages are current."""

import re
import runpy
import shlex
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from processes import ROOT

from ddtorch.cli.main import CONF, run
from tests.data.tables.test_table import TEXT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.name: re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text(), re.M | re.S)
    for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_the_commands_and_code_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "houses.csv").write_text(TEXT, encoding="utf-8")
    ran = 0
    for language, block in BLOCKS[page]:
        if language == "python":
            (tmp_path / "mine.py").write_text(block)
            runpy.run_path("mine.py")
            sys.modules.pop("mine", None)
            ran += 1
        for line in block.splitlines() if language == "bash" else ():
            words = shlex.split(line, comments=True)
            if words[:1] == ["ddtorch"]:
                assert run(words[1:]) == 0, line
                ran += 1
    assert ran


def test_the_notebooks_run_and_draw():
    """One kernel serves them all, with its names cleared in between."""
    paths, joined = sorted((ROOT / "notebooks").glob("*.ipynb")), nbformat.v4.new_notebook()
    for path in paths:
        own = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        for source in ["%reset -f", *own]:
            joined.cells.append(nbformat.v4.new_code_cell(source, metadata={"from": path.name}))
    cells = NotebookClient(joined, timeout=300).execute().cells
    drew = {
        cell.metadata["from"]
        for cell in cells
        if any("image/png" in output.get("data", {}) for output in cell.outputs)
    }
    assert drew == {path.name for path in paths}


def test_generated_pages_are_current_and_complete():
    generate = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert (ROOT / "docs/settings.md").read_text() == generate["settings_page"]()
    assert (ROOT / "docs/gallery.md").read_text() == generate["gallery_page"]()
    shown = generate["recipes"]()
    assert {*shown, "table"} == {path.stem for path in (CONF / "experiment").glob("*.yaml")}
    assert (ROOT / "docs/columns.md").read_text() == generate["columns_page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
