"""What may be stored, and the refusal of what memory cannot hold."""

import numpy as np

from npbayes.inference.allowance import total_memory
from npbayes.inference.kernels import Record
from npbayes.inference.options import Schedule

STORAGE_BUDGET = 2**28
"""The bytes that the pointwise log-likelihood, or the assignments, may take and still be stored unasked."""

FILE_BUDGET = 2**23
"""The bytes that a pointwise log-likelihood which can be worked out again may take and still be saved unasked."""

REQUEST_LIMIT = 2**32
"""The bytes beyond which an array of draws is refused even on request."""

_BYTES_OF_AN_ARRAY = 200  # what Python spends on one, however small
_BYTES_OF_A_KEY = 16
_COPIES_OF_A_DRAW = 2  # as it was recorded, and stacked with the others


def check_memory(what: str, num_bytes: float, instead: str) -> None:
    if num_bytes > (total := total_memory()):
        size, limit = num_bytes / 2**30, total / 2**30
        raise ValueError(f"{what} would take about {size:,.1f} GiB, and there are {limit:.1f} GiB; {instead}")


def check_draws(schedule: Schedule, draw: Record) -> None:
    """Refuse a run whose draws, if all are like this one, would not fit."""
    each = sum(_BYTES_OF_AN_ARRAY + _COPIES_OF_A_DRAW * np.asarray(values).nbytes for values in draw.values())
    num_bytes = schedule.num_chains * (schedule.num_draws * each + schedule.num_steps * _BYTES_OF_A_KEY)
    thinning = schedule.thinning * int(np.ceil(4 * num_bytes / total_memory()))
    advice = f"keep fewer, with thinning={thinning:,} or a smaller num_samples"
    check_memory(f"{schedule.num_chains:,} chains of {schedule.num_draws:,} draws", num_bytes, advice)


def check_request(what: str, num_bytes: float, instead: str) -> None:
    """Refuse at once an array that would not fit in memory."""
    if num_bytes > (most := min(REQUEST_LIMIT, total_memory())):
        size, limit = num_bytes / 2**30, most / 2**30
        raise ValueError(f"{what} would take {size:.1f} GiB, and the limit is {limit:.2g} GiB; {instead}")
