"""Everything that differs between ArviZ 0.x and 1.x. ArviZ is slow to import, so that waits until it is needed."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import numpyro.distributions
import xarray as xr
from numpy.typing import NDArray


def _restore_submodules(package: ModuleType) -> None:
    """ArviZ 1.x leaves a lazy stand-in for NumPyro. A subpackage imported through it runs twice, and the copy that
    remains lacks its submodules, without which ``numpyro.factor`` fails."""
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[0] == package.__name__:
            vars(package).setdefault(name.rpartition(".")[2], module)


_restore_submodules(numpyro.distributions)


@contextmanager
def _temporary_cache() -> Iterator[None]:
    before = os.environ.get("XDG_CACHE_HOME")
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        try:
            yield
        finally:
            del os.environ["XDG_CACHE_HOME"]
            os.environ.update({} if before is None else {"XDG_CACHE_HOME": before})


@cache
def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.x announces 1.0
        try:
            import arviz
        except OSError:  # 0.x notes the day of that announcement in the user's cache, and there may be no home
            with _temporary_cache():
                import arviz
    return arviz


def to_idata(groups: Mapping[str, xr.Dataset]) -> Any:
    """Return the container that the installed ArviZ works with."""
    if _arviz().__version__.startswith("0."):
        return _arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    if isinstance(idata, xr.DataTree):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}


def add_group(idata: Any, name: str, group: xr.Dataset) -> None:
    if isinstance(idata, xr.DataTree):
        idata[name] = xr.DataTree(group)
    else:
        idata.extend(to_idata({name: group}), join="right")


def pointwise_loo(posterior: xr.Dataset, log_likelihood: xr.Dataset) -> tuple[NDArray[np.float64], int]:
    """Return each term's PSIS-LOO score, and how many have too high a Pareto k."""
    idata = to_idata({"posterior": posterior, "log_likelihood": log_likelihood})
    is_old = not isinstance(idata, xr.DataTree)
    options: dict[str, str | float] = {"scale": "log"} if is_old else {}
    if not posterior or min(posterior.sizes["draw"], log_likelihood.sizes["draw"]) < 4:
        options["reff"] = 1.0  # there is no effective sample size to take it from
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the caller reports on k
        found = _arviz().loo(idata, pointwise=True, **options)
    scores = found.loo_i if is_old else found.elpd_i
    return scores.values, int(np.count_nonzero(~(found.pareto_k.values <= found.good_k)))
