"""The notebooks, and the code in the README and the manual, run as written, with fewer draws."""

import re
import tomllib
from functools import partial
from pathlib import Path

import pytest
from zoo import CASES

import npbayes as npb
from npbayes.inference import serialization

ROOT = Path(__file__).parents[1]
TEXTS = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("NPBAYES_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # or the kernel would show no pictures
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import unoptimised; unoptimised.include_ours(True)"))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert any("image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ()))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in TEXTS if "```python" in TEXTS[page]], ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(npb, "fit", partial(npb.fit, num_chains=2, num_warmup=30, num_samples=30))
    ours = {name: kind for name, kind in serialization._CLASSES.items() if kind.__module__.startswith("npbayes.")}
    monkeypatch.setattr(serialization, "_CLASSES", ours)  # a page and a test may register the same name
    blocks = re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("name", CASES)
def test_the_readme_gives_each_models_engines(name):
    (row,) = re.findall(rf"^\| [^|]*`{name}`.*", TEXTS[ROOT / "README.md"], re.MULTILINE)
    cells = dict(zip(("gibbs", "nuts", "svi"), row.split("|")[3:6], strict=True))
    assert {engine for engine, cell in cells.items() if cell.strip() != "no"} == set(CASES[name].engines)


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", TEXTS[ROOT / "README.md"]))
    assert linked | {"reference.md"} == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    releases = re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert releases[0] == version == npb.__version__
