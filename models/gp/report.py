"""Whether a basis is enough, whether the draws missed a mode, and whether the fit missed fine structure."""

import numpy as np
import scipy

from npbayes.arrays import Floats
from npbayes.inference.diagnostics import Check
from npbayes.models.gp.basis import MAX_EXACT_ROWS, standardised
from npbayes.models.gp.functions import Functions
from npbayes.models.gp.process import Process

MAX_LEFT_OUT = 0.1
"""A share of the variance, at which the intervals' width is in doubt by a twentieth."""

_MAX_DEFICIT = 3.0
_MIN_DISTANCE = 3.0  # in standard deviations of the draws
_NEARLY_THERE = 0.8
_MAX_NEIGHBOURS = 20_000
_MAX_STANDARD_ERRORS = 4.5
_MIN_CORRELATION = 0.03


def check_basis(functions: Functions) -> Check:
    size, share = functions.target.width, functions.left_out_share()
    text = f"{size:,} functions leave out {share:.1%} of the curve's posterior variance"
    if share <= MAX_LEFT_OUT:
        return Check("basis", "ok", f"{text}.")
    exact = " or basis='exact'" * (len(functions.target.x) <= MAX_EXACT_ROWS)
    advice = f"Try basis={2 * size}{exact}, or a smoother kernel."
    return Check("basis", "failure", f"{text}; wanted at most {MAX_LEFT_OUT:.0%}. {advice}")


def check_residuals(x: Floats, residuals: Floats, *, is_exact: bool) -> Check:
    """Look for a likeness between neighbours' residuals, which means detail too fine for the fit.

    With a basis that is a failure: the basis may be what hides the detail, and its own check could not tell.
    """
    points, rows = standardised(x), np.arange(0, len(x), -(-len(x) // _MAX_NEIGHBOURS))
    # Noise far below any real distance breaks ties, which would give repeated rows all the same neighbour.
    points += np.random.default_rng(0).normal(0, 1e-9, points.shape)
    nearest = scipy.spatial.KDTree(points).query(points[rows], 2, eps=1.0)[1][:, 1]
    first, second = residuals[np.unique(np.sort([rows, nearest], 0), axis=1)]
    products, tiny = first * second, np.finfo(float).tiny
    correlation = products.sum() / max(np.linalg.norm(first) * np.linalg.norm(second), tiny)
    text = f"those of neighbouring rows have correlation {correlation:.2f}."
    if products.sum() <= _MAX_STANDARD_ERRORS * np.linalg.norm(products) or correlation < _MIN_CORRELATION:
        return Check("residuals", "ok", text)
    advice = "The curve misses fine detail, so its intervals are too narrow. Add a kernel with a short length_scale."
    return Check("residuals", "notice" if is_exact else "failure", f"{text} {advice}")


def missed_mode(process: Process, draws: dict[str, Floats], modes: list[tuple[float, dict[str, Floats]]]) -> str:
    """Describe a mode of nearly the greatest density that no draw approaches, or return nothing."""

    def logs(values: dict[str, Floats]) -> Floats:
        return np.log(np.column_stack([values[name] for name in draws]))

    for log_density, mode in modes if draws else ():
        mode = process.relabelled({name: value[None] for name, value in mode.items()})
        drawn = logs(draws)
        middle, spread = np.median(drawn, 0), drawn.std(0) + 1e-12
        way = (logs(mode)[0] - middle) / spread
        reached = np.max((drawn - middle) / spread @ way) >= _NEARLY_THERE * way @ way
        if log_density > modes[0][0] - _MAX_DEFICIT and not reached and np.abs(way).max() > _MIN_DISTANCE:
            return ", ".join(f"{name} {np.array2string(value[0], precision=3)}" for name, value in mode.items())
    return ""
