"""Numba's cache on disk: it is used, it is renewed when any file of a loop changes, and compiling is announced."""

import subprocess
import sys

import pytest

CALLER = """
from inner import number
from npbayes.inference.loops import njit

@njit()
def outer():
    return number()
"""
INNER = """
from npbayes.inference.loops import jitable

@jitable()
def number():
    return {}
"""


@pytest.mark.slow
def test_a_change_in_another_file_compiles_again_and_says_so(tmp_path):
    def run():
        command = [sys.executable, "-B", "-c", "from caller import outer; print(outer())"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return int(done.stdout), done.stderr.count("happens once")

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "inner.py").write_text(INNER.format(1))
    assert [run(), run()] == [(1, 1), (1, 0)]
    (tmp_path / "inner.py").write_text(INNER.format(2))
    assert run() == (2, 1)


@pytest.mark.slow
def test_a_cache_that_names_a_class_that_has_moved_is_made_again(tmp_path):
    loop = "from npbayes.inference.loops import njit\n\n@njit()\ndef first(pair):\n    return pair[0]\n"
    (tmp_path / "loop.py").write_text(loop)
    for module in ("old", "new"):
        (tmp_path / f"{module}.py").write_text("import collections\nPair = collections.namedtuple('Pair', 'a b')\n")
        command = [sys.executable, "-B", "-c", f"import loop, {module}; print(loop.first({module}.Pair(3, 4)))"]
        assert subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.DEVNULL) == b"3\n"
        (tmp_path / f"{module}.py").unlink()
