"""Mean-field variational inference for the feature models (Doshi-Velez, Miller, Van Gael and Teh 2009).

Each row holds each feature independently, with a normal weight given that it does. The features share one normal, their
probabilities are Beta, and the hyperparameters are points.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from scipy.special import digamma, entr

from npbayes.arrays import Bools, Floats, Key
from npbayes.inference import univariate
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.features import buffets, coefficients
from npbayes.models.features.algebra import (
    Features,
    draw_from,
    features_given,
    log_evidence,
    residuals_of,
    sum_of_squares,
)
from npbayes.models.features.target import (
    CONCENTRATION,
    NOISE,
    Factors,
    Priors,
    State,
    Target,
    at_least_one,
    describe,
    describe_features,
    given_normals,
    log_likelihood,
    scales,
)
from npbayes.models.matrix.keeping import stateless_draws
from npbayes.models.matrix.noise import drawn_noise

_ALGORITHM = "Mean-field coordinate ascent, with a search from several starts"
_MIN_COUNT = 0.5


class Rows(NamedTuple):
    """By feature and row: the `chances` of holding it, and the overall `means`. `variances` are the weights'."""

    chances: Floats
    means: Floats
    variances: Floats

    @property
    def counts(self) -> Floats:
        return np.asarray(self.chances.sum(1))

    @property
    def weights(self) -> Floats:
        return self.means / np.maximum(self.chances, 1e-30)

    @property
    def squares(self) -> Floats:
        """Each feature's expected sum of its squared coefficients."""
        return np.asarray(np.einsum("kr,kr->k", self.means, self.weights) + self.counts * self.variances)

    @property
    def gram(self) -> Floats:
        gram = self.means @ self.means.T
        np.fill_diagonal(gram, self.squares)
        return gram


class Approximation(NamedTuple):
    """The `values` are the hyperparameters', and `x` is the cells with the missing ones at their means."""

    rows: Rows
    features: Features
    values: Floats
    x: Floats
    elbo: float = -np.inf

    @classmethod
    def empty(cls, target: Target, values: Floats) -> Self:
        num_columns, none = target.cells.shape[1], np.zeros((0, len(target.cells)))
        return cls(Rows(none, none, np.zeros(0)), Features(np.zeros((0, num_columns)), np.eye(0)), values, target.cells)

    @property
    def num_features(self) -> int:
        return len(self.rows.chances)

    def keeping(self, kept: Bools) -> Self:
        rows = Rows(*(by_feature[kept] for by_feature in self.rows))
        return self._replace(rows=rows, features=Features(self.features.mean[kept], self.features.root[kept]))


def with_rows(target: Target, q: Approximation) -> Approximation:
    """Improve every row's coefficients, a feature at a time, and drop a feature that hardly any row holds."""
    (pulls, gram), counts = _pulls_and_gram(target, q), q.rows.counts
    held, chances, means = np.maximum(counts, 1), np.empty_like(pulls), q.rows.means.copy()
    logits, kept = digamma(held) - digamma(np.maximum(len(q.x) - held, 0) + 1), np.ones(len(held), bool)
    for k in np.argsort(-counts).tolist():
        own = coefficients.pull_on(k, means, pulls, gram)
        chances[k], means[k], count, _ = coefficients.expected(target.weighted, own, gram[k, k], logits[k])
        if not count > _MIN_COUNT:
            means[k], kept[k] = 0, False
    q = q._replace(rows=Rows(chances, means, target.weighted / (1 + gram.diagonal())))
    return q if kept.all() else q.keeping(kept)


def with_rows_afresh(target: Target, q: Approximation, shares: Floats) -> Approximation:
    """Start each row from least squares with a normal prior, which frees those that hold a wrong set of features."""
    (pulls, gram), shares = _pulls_and_gram(target, q), shares[:, None]
    centres = 0 * shares if target.weighted else shares
    roots = np.sqrt(shares * (1.01 - centres))
    covariance = roots * np.linalg.inv(roots * gram * roots.T + np.eye(len(gram))) * roots.T
    means = centres + covariance @ (pulls - gram @ centres)
    rows = Rows(np.broadcast_to(shares, means.shape), means if target.weighted else means.clip(0, 1), q.rows.variances)
    return with_rows(target, q._replace(rows=rows))


def with_features(target: Target, q: Approximation) -> Approximation:
    features = features_given(q.rows.gram, q.rows.means @ q.x, *scales(target, q.values))
    if target.num_observed == q.x.size:
        return q._replace(features=features)
    x = q.rows.means.T @ features.mean
    x *= target.missing
    x += target.cells
    return q._replace(features=features, x=x)


def with_balance(target: Target, q: Approximation) -> Approximation:
    """Stretch each feature's weights and shrink the feature alike, by the factor that suits their two priors best."""
    spare, left = q.rows.counts - q.x.shape[1], np.maximum(q.rows.squares, 1e-20)
    right = _feature_gram(q).diagonal() / scales(target, q.values)[1] ** 2
    squares = (spare + np.sqrt(spare**2 + 4 * left * right)) / (2 * left)
    factors = np.sqrt(squares)[:, None]
    rows = Rows(q.rows.chances, q.rows.means * factors, q.rows.variances * squares)
    return q._replace(rows=rows, features=Features(q.features.mean / factors, q.features.root / factors))


def relaxed(target: Target, priors: Priors, q: Approximation, num_rounds: int) -> Approximation:
    """Take rounds of coordinate ascent, then move the hyperparameters to their modes, and end with the ELBO."""
    for _ in range(num_rounds):
        q = with_features(target, with_rows(target, q))
        q = with_balance(target, q) if target.weighted else q
    (mean, root), gram = q.features, q.rows.gram
    likelihoods = (
        Factors(float(len(mean)), target.harmonic, 0.0),
        given_normals(target, target.num_observed, _errors(q) + mean.shape[1] * float(np.vdot(gram @ root, root))),
        given_normals(target, mean.size, float(np.trace(_feature_gram(q)))),
    )
    values = np.array(
        [univariate.mode_near(*each) for each in zip(priors, likelihoods, q.values.tolist(), strict=True)]
    )
    q = q._replace(features=features_given(gram, q.rows.means @ q.x, *scales(target, values)), values=values)
    log_prior = sum(map(univariate.log_density, priors, values.tolist()))
    return q._replace(elbo=_elbo(target, q) + likelihoods[CONCENTRATION].log_likelihood(values[0]) + log_prior)


def drawn_state(rng: np.random.Generator, target: Target, q: Approximation) -> State:
    left = (rng.random(q.rows.chances.shape) < q.rows.chances).astype(float)
    used, counts = left.any(1), left.sum(1)
    if target.weighted:
        left *= rng.normal(q.rows.weights, np.sqrt(q.rows.variances)[:, None])
    logits = _drawn_odds(rng, target, q.values, counts[used])
    return State(left[used], draw_from(rng, q.features)[used], logits, q.values, q.x)


def draws(target: Target, priors: Priors, q: Approximation, *, with_left: bool) -> MarkovKernel:
    """Return a kernel of draws. Without the rows' coefficients, it concludes with their distribution."""

    def values(rng: np.random.Generator) -> Floats:
        drawn = q.values.copy()
        drawn[NOISE] = drawn_noise(rng, priors[NOISE], drawn[NOISE], target.num_observed)
        return drawn

    def whole_draw(key: Key) -> Record:
        return describe(target, *drawn_state(rng := np.random.default_rng(key), target, q)[:3], values(rng))

    if with_left:
        return stateless_draws(_ALGORITHM, whole_draw)
    counts, gram, errors = q.rows.counts, q.rows.gram, _errors(q)
    slopes = gram @ q.features.mean - q.rows.means @ q.x

    def draw(key: Key) -> Record:
        """Draw the features and their probabilities. The log-likelihood is averaged over the rows' coefficients."""
        right = draw_from(rng := np.random.default_rng(key), q.features)
        shift, logits = right - q.features.mean, _drawn_odds(rng, target, q.values, counts)
        return describe_features(
            target, right, logits, values(rng), errors + np.sum(shift * (2 * slopes + gram @ shift))
        )

    shared = {"chances": q.rows.chances}
    if target.weighted:
        shared |= {"weights": q.rows.weights, "variances": q.rows.variances}
    dtype = jnp.result_type(float)
    return stateless_draws(_ALGORITHM, draw, {name: at_least_one(each).astype(dtype) for name, each in shared.items()})


def _drawn_odds(rng: np.random.Generator, target: Target, values: Floats, counts: Floats) -> Floats:
    counts = np.pad(counts, (0, max(target.truncation - len(counts), 0)))
    return np.array([buffets.offered_odds(rng, target, values[CONCENTRATION], count) for count in counts], float)


def _elbo(target: Target, q: Approximation) -> float:
    """Return all terms but the hyperparameters' own."""
    (chances, _, variances), counts = q.rows, q.rows.counts
    total = log_evidence(q.features, _errors(q), *scales(target, q.values)) + log_likelihood(target, q.values, 0.0)
    total += sum(buffets.log_history(count, len(q.x)) for count in counts) + np.sum(entr(chances) + entr(1 - chances))
    return float(total - np.sum(q.rows.squares - counts * (1 + np.log(variances))) / 2 if target.weighted else total)


def _errors(q: Approximation) -> float:
    """Return the expected squared errors with the features at their mean."""
    mean, means = q.features.mean, q.rows.means
    spreads = np.maximum(q.rows.squares - np.einsum("kr,kr->k", means, means), 0)
    return sum_of_squares(residuals_of(q.x, means, mean)) + float(spreads @ np.sum(mean**2, 1))


def _feature_gram(q: Approximation) -> Floats:
    mean, root = q.features
    return np.asarray(mean @ mean.T + mean.shape[1] * root @ root.T)


def _pulls_and_gram(target: Target, q: Approximation) -> tuple[Floats, Floats]:
    variance = scales(target, q.values)[0] ** 2
    return q.features.mean / variance @ q.x.T, _feature_gram(q) / variance
