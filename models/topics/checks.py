"""Whether to trust a topic model. Its chains end in different modes, so R-hat would fail on any real corpus."""

from collections.abc import Iterator

import numpy as np

from npbayes.arrays import Floats
from npbayes.datasets.corpus import Corpus
from npbayes.inference import mixing
from npbayes.inference.diagnostics import Check
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.merging import overlap

MAX_RISE = 0.03
MIN_COSINE = 0.7
_MIN_STEPS = 32
_STANDARD_ERRORS = 3


def check_plateau(history: Floats, num_draws: int) -> Check:
    """Compare the last quarter of each chain with the quarter before. `history` is (chain, step), with the warm-up."""
    name, advice, quarter = "likelihood", "Raise num_warmup.", history.shape[1] // 4
    if history.shape[1] < _MIN_STEPS:
        return Check(name, "failure", f"{history.shape[1]} steps are too few to judge. {advice}")
    if not np.isfinite(history).all():
        return Check(name, "failure", "some values are not finite. Check the priors.")
    before, last = history[:, -2 * quarter : -quarter], history[:, -quarter:]
    rise = (last.mean(1) - before.mean(1)).max()
    found = f"perplexity fell by {max(-np.expm1(-rise), 0):.1%} at most from the third quarter of a chain to the last"
    if rise > MAX_RISE + _STANDARD_ERRORS * _noise(np.concatenate([before, last])):
        gauge = (
            "A large corpus goes on gaining small topics for long; perplexity() on held-out text shows if that matters."
        )
        return Check(name, "failure", f"still rising: {found}, and {MAX_RISE:.0%} is allowed. {advice} {gauge}")
    if num_draws > 2 * quarter and (last.mean(1) - history[:, -num_draws:].mean(1)).max() > 2 * MAX_RISE:
        return Check(name, "failure", f"it was still rising when the draws began. {advice}")
    return Check(name, "ok", f"levelled off: {found}.")


def recurrence(chosen: Estimate, others: list[Estimate]) -> Floats:
    """Return for each topic the share of the other chains that have one like it."""
    return np.asarray(np.mean([overlap(chosen.counts, other.counts).max(1) >= MIN_COSINE for other in others], 0))


def check_recurrence(chosen: Estimate, others: list[Estimate]) -> Check:
    if not others:
        return Check("topics", "notice", "one chain cannot show which topics are stable. Use num_chains=4.")
    recurs, tokens = recurrence(chosen, others) > 0.5, chosen.counts.sum(1)
    share = tokens[recurs].sum() / tokens.sum()
    found = f"{recurs.sum():,} of {len(recurs):,}, with {share:.0%} of the tokens, recur in most other chains."
    if share > 0.95:
        return Check("topics", "ok", found)
    advice = "The rest are one of many ways to divide the words: they predict well, but do not read much into them."
    return Check("topics", "notice", f"{found} {advice} See recurrence().")


def check_truncation(mode: str, size: int, num_tokens: int, left_out: Floats, enough: int) -> Check:
    if mode == "infinite":
        return Check("truncation", "ok", "none; the sampler targets the infinite process, and leaves out no mass.")
    found = f"{size} topics leave out {100 * left_out.mean():.2g}% of the mass"
    if not sizes.is_too_small(num_tokens, left_out):
        return Check("truncation", "ok", f"{found}, which is small enough.")
    cap = " at this engine's cap" if mode == "automatic" else ""
    advice = f"Try truncation={max(enough, 2 * size)}, or method='gibbs' with truncation='auto', which needs none."
    return Check("truncation", "failure", f"too small{cap}: {found}. {advice}")


def check_corpus(corpus: Corpus) -> Iterator[Check]:
    if corpus.num_ignored:
        yield Check("corpus", "notice", f"{corpus.num_ignored:,} tokens are not in the vocabulary, and were left out.")
    if num_empty := np.count_nonzero(corpus.lengths == 0):
        yield Check("corpus", "notice", f"{num_empty:,} of the documents have no words, and get the prior's shares.")


def _noise(quarters: Floats) -> float:
    """Return the standard error of a difference of two quarters' means, from their scatter about their trends."""
    steps = np.arange(quarters.shape[1])
    residuals = quarters - np.polynomial.polynomial.polyval(
        steps, np.polynomial.polynomial.polyfit(steps, quarters.T, 1)
    )
    if residuals.std() < 1e-12:
        return 0.0
    return float(residuals.std() * np.sqrt(2 * len(quarters) / mixing.bulk_ess(residuals)))
