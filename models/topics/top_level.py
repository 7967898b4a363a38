"""The distributions of the topics' top-level weights β, given how many tables serve each topic in all documents."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.models.topics.concentrations import Evidence, drawn_rate
from npbayes.priors.logspace import draw_log_gamma_on_host


@dataclass(frozen=True)
class Infinite:
    """The Dirichlet process. Only the topics in use have slots."""

    size = None

    def order(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Ints:
        """Return the old slot that each new slot takes over. The largest go first, to shorten the sweep's searches."""
        return np.argsort(-tables, kind="stable")[: np.count_nonzero(tables)]

    def evidence(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Evidence:
        return Evidence(len(tables), drawn_rate(rng, gamma, tables.sum(keepdims=True)))

    def weights(self, rng: np.random.Generator, tables: Ints, gamma: float) -> tuple[Floats, float]:
        """Draw the slots' weights, and that of all other topics together."""
        drawn = rng.dirichlet(np.append(tables, gamma))
        return drawn[:-1], float(drawn[-1])

    def left_out(self, weights: Floats) -> float:
        """Return the mass that the model would spread over more topics if it could."""
        return 0.0


@dataclass(frozen=True)
class Truncated:
    """The process cut to `size` sticks in order, with the last taking the rest."""

    size: int

    def order(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Ints:
        """Offer neighbours a Metropolis exchange. With m_k tables from slot k on, an order has odds ∏ 1 / (γ + m_k)."""
        order = np.arange(self.size)
        for parity in rng.integers(2, size=6):
            counts, left = tables[order], np.arange(parity, self.size - 1, 2)
            beyond = np.append(_from_each(counts), 0)[left + 2]
            log_odds = np.log(gamma + beyond + counts[left + 1]) - np.log(gamma + beyond + counts[left])
            if len(left) and left[-1] == self.size - 2:  # the last stick is not broken, and has a term of its own
                log_odds[-1] = _last_term(gamma, counts[-2]) - _last_term(gamma, counts[-1])
            left = left[np.log(rng.random(len(left))) < log_odds]
            order[left], order[left + 1] = order[left + 1], order[left]
        return order

    def evidence(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Evidence:
        """Draw only the breaks that tables have reached. Given all of them, γ would hardly move."""
        reached = min(int(np.flatnonzero(tables).max(initial=-1)) + 1, self.size - 1)
        return Evidence(reached, -_breaks(rng, tables, gamma)[1][:reached].sum())

    def weights(self, rng: np.random.Generator, tables: Ints, gamma: float) -> tuple[Floats, float]:
        log_taken, log_left = _breaks(rng, tables, gamma)
        return np.exp(np.append(log_taken, 0) + np.append(0, log_left.cumsum())), 0.0

    def left_out(self, weights: Floats) -> float:
        return float(weights[-1])


@dataclass(frozen=True)
class Flat:
    """LDA's weights, which are uniform on the simplex."""

    size: int

    def order(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Ints:
        return np.argsort(-tables, kind="stable")

    def evidence(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Evidence:
        return Evidence(0, 0)

    def weights(self, rng: np.random.Generator, tables: Ints, gamma: float) -> tuple[Floats, float]:
        return rng.dirichlet(tables + 1), 0.0

    def left_out(self, weights: Floats) -> float:
        return 0.0


@dataclass(frozen=True)
class Seeded:
    """The seeded topics take the first sticks, used or not. What they leave goes to a process of the `others`."""

    num_seeded: int
    others: Infinite | Truncated

    @property
    def size(self) -> int | None:
        return self.others.size and self.others.size + self.num_seeded

    def order(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Ints:
        first = self.num_seeded
        return np.append(np.arange(first), first + self.others.order(rng, tables[first:], gamma))

    def evidence(self, rng: np.random.Generator, tables: Ints, gamma: float) -> Evidence:
        power, rate = self.others.evidence(rng, tables[self.num_seeded :], gamma)
        return Evidence(power + self.num_seeded, rate - _breaks(rng, self._lumped(tables), gamma)[1].sum())

    def weights(self, rng: np.random.Generator, tables: Ints, gamma: float) -> tuple[Floats, float]:
        first = Truncated(self.num_seeded + 1).weights(rng, self._lumped(tables), gamma)[0]
        others, rest = self.others.weights(rng, tables[self.num_seeded :], gamma)
        return np.append(np.maximum(first[:-1], 1e-300), first[-1] * others), float(first[-1] * rest)

    def left_out(self, weights: Floats) -> float:
        return self.others.left_out(weights)

    def _lumped(self, tables: Ints) -> Ints:
        return np.append(tables[: self.num_seeded], tables[self.num_seeded :].sum())


TopLevel = Infinite | Truncated | Flat | Seeded


def _from_each(tables: Ints) -> Ints:
    return tables[::-1].cumsum()[::-1]


def _last_term(gamma: float, tables: int) -> float:
    return float(gammaln(gamma + tables) - gammaln(1 + tables))


def _breaks(rng: np.random.Generator, tables: Ints, gamma: float) -> tuple[Floats, Floats]:
    """Draw log v and log(1 − v) of each break."""
    shapes = np.stack([1 + tables[:-1], gamma + _from_each(tables)[1:]])
    log_gammas = draw_log_gamma_on_host(rng, shapes)
    log_taken, log_left = log_gammas - np.logaddexp(*log_gammas)
    return log_taken, log_left
