"""Exact inference for the finite discrete sites of any NumPyro model.

`inspect_model` proves which elements are independent. `EnumeratedGibbs` then draws them together, while `sum_out`
removes them for NUTS and SVI and `draw_discrete` puts them back.
"""

from npbayes.inference.discrete.kernel import EnumeratedGibbs, EnumeratedGibbsState
from npbayes.inference.discrete.marginal import DiscreteDraw, draw_discrete, sum_out
from npbayes.inference.discrete.pointwise import pointwise_log_likelihood, summed_per_row
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.structure import ModelStructure, inspect_model
from npbayes.inference.discrete.terms import without_subsampling

__all__ = [
    "DiscreteDraw",
    "EnumeratedGibbs",
    "EnumeratedGibbsState",
    "ModelStructure",
    "Site",
    "draw_discrete",
    "inspect_model",
    "pointwise_log_likelihood",
    "sum_out",
    "summed_per_row",
    "without_subsampling",
]
