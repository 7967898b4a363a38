"""Whether a feature model's truncation is large enough, and whether its chains found the same features."""

from collections.abc import Iterator

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.diagnostics import Check

_MAX_SHARE_FULL = 0.05


def is_too_small(size: int, num_features: Ints) -> bool:
    return bool(np.mean(num_features >= size) > _MAX_SHARE_FULL)


def check_truncation(size: int, mode: str, num_features: Ints, left_out: Floats) -> Check:
    if mode == "infinite":
        return Check("truncation", "ok", "none; the sampler targets the infinite process, and leaves out no mass.")
    if not is_too_small(size, num_features):
        return Check("truncation", "ok", f"{size} leaves features to spare, so it is large enough.")
    cap, mass = " at this engine's cap" * (mode == "automatic"), float(left_out.mean())
    found = f"{np.mean(num_features >= size):.0%} of the draws use all {size} features; a row lacks {mass:.2g}"
    advice = f"Try truncation={2 * size}, or method='gibbs' with truncation='auto', which needs none."
    return Check("truncation", "failure", f"it is too small{cap}: {found}. {advice}")


def check_agreement(agreeing: Bools) -> Iterator[Check]:
    if others := np.count_nonzero(~agreeing):
        found = f"{others} of the chains found other features than the best one, so the data allow many sets"
        yield Check("features", "notice", f"{found}. features() gives the best chain's; do not read much into them.")
