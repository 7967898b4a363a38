"""Editors know what `fit` and `load` return."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import npbayes as npb

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_fit_and_load_return_each_models_own_class():
    pytest.importorskip("mypy")
    example = ROOT / "examples" / "typed.py"
    assert set(re.findall(r"npb\.fit\(npb\.(\w+)", example.read_text(encoding="utf-8"))) == set(npb.models.__all__)
    done = subprocess.run([sys.executable, "-m", "mypy", example], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
