"""Run notebooks and store their outputs in place: python notebooks/refresh.py [NOTEBOOK ...]"""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

import nbclient
import nbformat

# The message and its indented lines, short of the last, which is the line of code that Python appends.
OUR_WARNING = re.compile(r"DiagnosticWarning: .*\n(?:  .*\n(?=  ))*")


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, timeout=1200, record_timing=False, store_widget_state=False)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {}
        if cell.cell_type == "code":
            cell.outputs = static(cell.outputs)
    nbformat.write(notebook, path)


def static(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Drop widgets and stderr, which hold progress bars and file paths. A fit's warning stays, without its path."""
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    for warning in re.findall(r"\w*Warning: .*", errors):
        print(f"  {warning}")
    ours = [nbformat.v4.new_output("stream", name="stderr", text=text) for text in OUR_WARNING.findall(errors)]
    return ours + [
        output
        for output in outputs
        if output.get("name") != "stderr" and not any("widget" in kind for kind in output.get("data", ()))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    for name in ("NPBAYES_QUICK", "MPLBACKEND"):  # one would shorten the fits, and the other hide the pictures
        os.environ.pop(name, None)
    for path in parser.parse_args().paths:
        start = time.perf_counter()
        refresh(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1000} kB", flush=True)
