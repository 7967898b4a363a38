"""Fitting as the tests do it, and holding draws to exact values."""

import warnings
from contextlib import contextmanager
from unittest.mock import patch

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size

import npbayes as npb
from npbayes.inference import runtime

STANDARD_ERRORS = 4.5  # A right sampler passes one comparison but for 7 times in a million.


def quiet_fit(model, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", npb.DiagnosticWarning)
        return npb.fit(model, *args, progress_bar=False, **options)


def short_fit(model, *args, **options):
    return quiet_fit(model, *args, **{"num_chains": 2, "num_warmup": 100, "num_samples": 100} | options)


@contextmanager
def matrix_products(folder):
    """Yield a list, which is then filled with the matrix products of the programs that were compiled meanwhile."""
    jax.config.update("jax_dump_ir_to", str(folder))
    try:
        yield (lines := [])
    finally:
        jax.config.update("jax_dump_ir_to", "")
    texts = (path.read_text(encoding="utf-8") for path in folder.glob("*.mlir"))
    lines += [line for text in texts for line in text.splitlines() if "stablehlo.dot_general" in line]


@contextmanager
def compilations():
    """Yield a list, which gains the name of each program that XLA compiles meanwhile."""

    def listen(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with patch.object(runtime, "MAX_MEMORY_MAPS", np.inf):  # so that nothing compiled is dropped
            yield (names := [])
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def worst_score(draws, exact):
    """Return the largest error of the means of draws of shape (chain, draw, ...), in Monte Carlo standard errors."""
    draws = np.asarray(draws, float)
    size = np.minimum(effective_sample_size(draws), draws.shape[0] * draws.shape[1])
    assert np.all(size > 100), "too few effective draws for the comparison to mean anything"
    return np.max(np.abs(draws.mean((0, 1)) - exact) / (draws.std((0, 1)) / np.sqrt(size)))


def assert_means(draws, exact):
    assert worst_score(draws, exact) < STANDARD_ERRORS
