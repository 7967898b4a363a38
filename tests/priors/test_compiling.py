import re
from dataclasses import make_dataclass
from pathlib import Path

import jax

import npbayes as npb
from npbayes.priors.compiling import pytree


def test_classes_with_like_fields_never_share_compiled_code():
    first, second = (pytree(make_dataclass(name, ["value"]))(1.0) for name in "AB")
    assert jax.tree.structure(first) != jax.tree.structure(second)
    assert jax.tree.map(lambda value: 2 * value, first) == type(first)(2.0)


def test_no_class_is_registered_in_jax_s_own_way():
    sources = [
        path for package in (npb.priors, npb.models, npb.inference) for path in Path(package.__path__[0]).rglob("*.py")
    ]
    assert len(sources) > 100
    assert [path for path in sources if re.search(r"@\S*register_dataclass", path.read_text(encoding="utf-8"))] == []
