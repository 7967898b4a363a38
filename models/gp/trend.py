"""Whether a regression's default kernel needs a trend.

One stationary term fits the finest structure in the data, and beyond them returns to the mean at that pace.
"""

import jax
import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.blas import one_blas_thread
from npbayes.models.gp.basis import pilot_of, standardised
from npbayes.models.gp.modes import find_modes, starts_for
from npbayes.models.gp.target import Target
from npbayes.priors.robust import tamed

_MIN_ROWS = 10
_MIN_SHARE = 0.5
_MARGIN = 2.0  # in nats, by which the cheaper kernel is preferred


def leading_input(x: Floats, y: Floats) -> int | None:
    """Return the input along which a line explains most of the outcome's variance, if there is one.

    A long length scale imitates such a line so well that the evidence cannot choose, yet bends back beyond the data.
    """
    scaled = standardised(np.column_stack([tamed(column) for column in (*x.T, y)]))
    shares = np.square(scaled[:, -1] @ scaled[:, :-1] / len(y))
    return int(shares.argmax()) if len(y) >= _MIN_ROWS and shares.max() > _MIN_SHARE else None


@one_blas_thread()
def favours_trend(plain: Target, trending: Target) -> bool:
    """Say whether the posterior's mode is far higher with the trend, whose amplitude pays by its prior."""
    process = trending.process
    place, middle = process.coordinates.index("trend_amplitude"), vars(process.priors["trend_amplitude"])["loc"]
    with jax.enable_x64(True), jax.core.eval_context():
        without = find_modes(pilot_of(plain), starts := starts_for(plain.process))[0]
        starts = [np.insert(start, place, middle) for start in (without.position, *starts[:3])]
        return find_modes(pilot_of(trending), starts)[0].log_density > without.log_density + _MARGIN
