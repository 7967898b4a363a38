"""Columns as they are.

No option is set but the length of a run, where one is given. `salinity.csv` is from the R package BNPdensity (Kefford
and others 2006). Every fifth row is held out unless the method says otherwise.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

import npbayes as npb
from benchmarks.figures import Figure, at_least, compared_scores, verdict
from benchmarks.harness import Inputs, peer, timed_fit
from npbayes.priors.components.intervals import conditioned, finite_bounds


def turnbull(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return upper bounds, and the nonparametric maximum likelihood distribution function there while it is below 1."""
    points = np.unique(upper)
    allowed = np.where((lower == upper)[:, None], points == upper[:, None], points > lower[:, None])
    allowed, masses = allowed & (points <= upper[:, None]), np.full(len(points), 1 / len(points))
    for _ in range(5000):
        masses *= (allowed / (allowed @ masses)[:, None]).mean(0)
    return points[is_below := np.cumsum(masses) < 1 - 1e-6], np.cumsum(masses)[is_below]


def censored(inputs: Inputs) -> Iterator[Figure]:
    """`Censored` on `salinity`, where 19 of 108 values are exact. Turnbull's estimate is taken at every upper bound
    short of 49. From there on it is 1, which no band of a smooth distribution can hold. The scores are in ten folds of
    250 + 2,000 steps, beside SciPy's maximum likelihood log-normal."""
    table, model = inputs.table("salinity.csv"), npb.DPMixture(npb.Censored("left", "right"))
    lower, upper = table["left"].to_numpy(), table["right"].fillna(np.inf).to_numpy()
    fit, (points, estimate) = timed_fit(model, table).value, turnbull(lower, upper)
    _, low, high = fit.density(pd.DataFrame({"left": np.nan, "right": points}), 0.95)
    inside = int(np.sum((low.to_numpy() <= estimate) & (estimate <= high.to_numpy())))
    found = f"{inside} of {len(points)}, {verdict(fit)}"
    yield Figure("Turnbull's estimate inside our 95% band", found, "", at_least(inside / len(points), 1, "{:.2f}"))
    ours, theirs, folds = [], [], np.random.default_rng(0).permutation(len(table)) % 10
    for out in (folds == fold for fold in range(10)):
        ours.extend(timed_fit(model, table[~out], num_samples=2000).value.log_density(table[out]))
        given = stats.CensoredData.interval_censored(lower[~out], upper[~out])
        with np.errstate(divide="ignore"):
            rival, (a, b) = stats.lognorm(*stats.lognorm.fit(given, floc=0)), (lower[out], upper[out])
        theirs.extend(np.log(np.where(a == b, rival.pdf(a), rival.cdf(b) - rival.cdf(a))))
    yield compared_scores("Held-out score", ours, theirs)


def over_cells(x: np.ndarray, low, high, weights: np.ndarray, means: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Integrate a Gaussian mixture over whole numbers' cells, which are open at `low` and `high`, as ours are."""
    ends = finite_bounds(np.where(x <= low, -np.inf, x - 0.5), np.where(x >= high, np.inf, x + 0.5))
    terms = [conditioned(*atom, *ends).log_probability for atom in zip(means, matrices, strict=True)]
    return logsumexp(np.transpose(terms) + np.log(weights / weights.sum()), 1)


def best_by_bic(train: pd.DataFrame, counts: range):
    kinds, mixture = ("full", "tied", "diag", "spherical"), peer("sklearn.mixture").GaussianMixture
    fits = (mixture(count, covariance_type=kind, random_state=0).fit(train) for count in counts for kind in kinds)
    return min(fits, key=lambda fit: fit.bic(train))


def pixel_scores(rival, x: np.ndarray, top: np.ndarray) -> np.ndarray:
    size, identity, given = rival.n_components, np.eye(x.shape[1]), rival.covariances_
    is_matrix = rival.covariance_type in ("full", "tied")
    matrices = np.broadcast_to(given if is_matrix else given.reshape(size, -1, 1) * identity, (size, *identity.shape))
    return over_cells(x, 0, top, rival.weights_, rival.means_, matrices)


def beside_bic(name: str, counts: range, **options) -> Iterator[Figure]:
    table, truth = getattr(peer("sklearn.datasets"), f"load_{name}")(return_X_y=True, as_frame=True)
    out, index = np.arange(len(table)) % 5 == 0, peer("sklearn.metrics").adjusted_rand_score
    table = table.loc[:, table[~out].nunique() > 1]
    train, test = table[~out], table[out]
    (fit, seconds, _), rival = timed_fit(npb.DPMixture(), train, **options), best_by_bic(train, counts)
    ours, theirs = (index(truth[~out], labels) for labels in (fit.labels(), rival.predict(train)))
    found = f"{ours:.3f}, {fit.labels().nunique()} clusters in {seconds:.0f} s, {verdict(fit)}"
    shown = f"{theirs:.3f}, {rival.n_components} {rival.covariance_type}"
    yield Figure("Adjusted Rand index", found, shown, at_least(ours - theirs, 0, "{:+.3f}"))
    pixels = name == "digits"
    scores = pixel_scores(rival, test.to_numpy(), train.max().to_numpy()) if pixels else rival.score_samples(test)
    yield compared_scores("Held-out score", fit.log_density(test).to_numpy(), scores)


def breast_cancer(_: Inputs) -> Iterator[Figure]:
    """scikit-learn's breast cancer table, beside its Gaussian mixture with the covariance and up to 10 components
    chosen by BIC."""
    return beside_bic("breast_cancer", range(1, 11))


def digits(_: Inputs) -> Iterator[Figure]:
    """The same for its digits, less the constant pixels, with up to 20 components, and 100 + 50 steps for us. Both
    scores are log probabilities, with the peer's Gaussians integrated over the pixels' cells."""
    return beside_bic("digits", range(2, 21, 2), num_warmup=100, num_samples=50)


PARTS = [censored, breast_cancer, digits]
