"""The notebooks, and the code in the README and the manual, run as written, with fewer draws."""

import re
from functools import partial
from pathlib import Path

import pytest

import npbayes as npb

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.stem != "benchmarks"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("NPBAYES_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # or the kernel would show no pictures
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path), timeout=600)
    assert any("image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(npb, "fit", partial(npb.fit, num_chains=2, num_warmup=30, num_samples=30))
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
