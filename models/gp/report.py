"""Whether a basis is enough, whether the draws missed a mode, and whether the residuals are as the model says."""

from collections.abc import Iterator, Mapping

import numpy as np
import scipy

from npbayes.arrays import Floats, Ints
from npbayes.inference.diagnostics import Check
from npbayes.models.gp.basis import MAX_EXACT_ROWS, standardised
from npbayes.models.gp.functions import Functions
from npbayes.models.gp.process import Process

MAX_LEFT_OUT = 0.1
"""A share of the variance, at which the intervals' width is in doubt by a twentieth."""

_MAX_DEFICIT = 3.0
_MIN_DISTANCE = 3.0  # in standard deviations of the draws
_NEARLY_THERE = 0.8
_MAX_CHECKED_ROWS = 20_000
_MAX_STANDARD_ERRORS = 4.5
_MIN_CORRELATION = 0.03
_MIN_ROWS_IN_A_QUARTER = 10
_FALSE_ALARMS = 1e-3
_MAX_NOISE_RATIO = 2.0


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
    points, rows = standardised(x), _checked_rows(len(x))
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


def check_noise(noise: Floats, columns: Mapping[str, Floats]) -> Iterator[Check]:
    """Say if a draw of the rows' `noise` changes in size along one of the named columns, by their quarters."""
    if len(noise) < 4 * _MIN_ROWS_IN_A_QUARTER:
        return
    rows, ratios = _checked_rows(len(noise)), {}
    for name, column in columns.items():
        quarters = np.array_split(abs(noise[rows])[np.argsort(column[rows], kind="stable")], 4)
        if scipy.stats.kruskal(*quarters).pvalue * len(columns) < _FALSE_ALARMS:
            sizes = [quarter.mean() for quarter in quarters]
            ratios[name] = max(sizes) / min(sizes)
    if ratios and ratios[worst := max(ratios, key=ratios.__getitem__)] > _MAX_NOISE_RATIO:
        text = f"its size changes {ratios[worst]:.1f}-fold with {worst}, and the model takes it as constant."
        advice = "The bands are too narrow where it is large, and the curve may follow it. Use DPRegression."
        yield Check("noise", "notice", f"{text} {advice}")


def _checked_rows(num_rows: int) -> Ints:
    return np.arange(0, num_rows, -(-num_rows // _MAX_CHECKED_ROWS))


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
