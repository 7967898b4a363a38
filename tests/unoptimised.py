"""XLA compiles in under half the time without LLVM's optimiser, and most tests run a program only briefly.

Importing this turns it off for the programs that bring no options, most of which are tiny and run once.
"""

import jax
from jax._src import compiler

from npbayes.inference.generic import compiling
from npbayes.priors.compiling import THOROUGH, compiler_options

_LEVEL = "xla_backend_optimization_level"
_includes_ours = False


def include_ours(wanted):
    """Say whether our own programs go without it too, but for the passes over many rows."""
    global _includes_ours
    if wanted != _includes_ours:  # the two round differently, and a seeded test must not depend on the one before it
        jax.clear_caches()
        compiling._executables.clear()
    _includes_ours = wanted


def _options(*args, env_options_overrides=None, original=compiler.get_compile_options, **kwargs):
    options = env_options_overrides or compiler_options({_LEVEL: 0})
    if _includes_ours and options and 0 < options.get(_LEVEL, 0) < THOROUGH[_LEVEL]:
        options = options | {_LEVEL: 0}
    return original(*args, env_options_overrides=options, **kwargs)


compiler.get_compile_options = _options  # XLA_FLAGS would abort on a flag that has gone
