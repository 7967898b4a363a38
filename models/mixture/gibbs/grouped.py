"""Blocked Gibbs for the hierarchical mixture. The state holds the top-level weights β of the occupied slots."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, gammaln
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.gibbs.blocked import NUM_SPLIT_MERGES, BlockedGibbs, State, described, move_among, reordered
from npbayes.models.mixture.gibbs.split_merge import propose
from npbayes.models.mixture.tables.membership import sizes_by_group
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.hierarchical import with_group_weights
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_log_dirichlet, draw_log_gamma, log_multichoose


def draw_tables(key: Key, target: Target, state: State) -> Array:
    """Count the tables that serve each slot. The r-th row of a group in a slot opens one with odds α·β : r − 1."""
    labels, sizes = state.partition.labels, sizes_by_group(state.partition.statistics).astype(int)
    # Only the counts matter, so the rows may be taken as if they were sorted by slot and group.
    starts = jnp.cumsum(sizes.ravel()) - sizes.ravel()
    cells = jnp.cumsum(jnp.zeros(len(labels), int).at[starts].add(1, mode="drop")) - 1
    slots, earlier = cells // sizes.shape[1], jnp.arange(len(labels)) - starts[cells]
    odds = _concentration(target, state) * jnp.exp(state.log_top)[slots]
    opens = jax.random.uniform(key, odds.shape) * (odds + earlier) <= odds
    return jax.ops.segment_sum(opens.astype(float), slots, len(sizes))


def redraw_all(key: Key, target: Target, state: State) -> State:
    """Draw the tables, both concentrations with β integrated out, the leading sticks, the groups' weights, the rows."""
    table_key, hyper_key, order_key, top_key, group_key, row_key = jax.random.split(key, 6)
    tables, totals = draw_tables(table_key, target, state), sizes_by_group(state.partition.statistics).sum(0)

    def log_likelihood(values: dict[str, Array]) -> Any:
        seating = (
            tables.sum() * jnp.log(values["concentration"]) - log_multichoose(values["concentration"], totals).sum()
        )
        return seating + target.process.law(values, target.truncation is not None).log_likelihood(tables)

    state = state._replace(position=target.hyperparameters.update(hyper_key, state.position, log_likelihood))
    law = target.law(state.position)
    if target.truncation:
        order = law.draw_order(order_key, tables)
        state, tables = state._replace(partition=reordered(state.partition, order)), tables[order]
    slots, log_top = law.draw_open_slots(top_key, tables)
    prior = _concentration(target, state) * jnp.exp(log_top[slots, None])
    log_gammas = draw_log_gamma(
        group_key, jnp.maximum(prior + sizes_by_group(state.partition.statistics)[slots], 1e-30)
    )
    return move_among(
        row_key, target, state._replace(log_top=log_top), slots, target.process.by_row(log_gammas, target.x)
    )


def split_and_merge(key: Key, target: Target, state: State) -> State:
    """A split also divides its cluster's β, in a proportion u. The top level favours it by γ / (u·(1 − u))."""
    if target.truncation or len(target.x) == 1:
        return state
    alpha, gamma = _concentration(target, state), target.law(state.position).concentration

    def attempt(state: State, key: Key) -> tuple[State, None]:
        proposal_key, share_key, judging_key = jax.random.split(key, 3)
        proposal = propose(proposal_key, target, state.partition)
        sizes, log_pair = sizes_by_group(proposal.both)[0, proposal.slots], state.log_top[proposal.slots]
        log_whole = jnp.where(proposal.splitting, log_pair[0], jax.nn.logsumexp(log_pair))
        guesses = alpha * jnp.exp(log_whole) * sizes.sum(1, keepdims=True) / sizes.sum() + 1e-10
        tables = jnp.sum(jnp.where(sizes > 0, 1 + guesses * jnp.log1p((sizes - 1) / (guesses + 0.5)), 0), 1)
        log_shares = jnp.where(proposal.splitting, draw_log_dirichlet(share_key, tables), log_pair - log_whole)
        log_odds = jnp.log(gamma) - tables @ log_shares + betaln(*tables)
        log_odds += _log_seatings(alpha, log_whole + log_shares[:, None], sizes) - _log_seatings(
            alpha, log_whole, sizes.sum(0)
        )
        partition, accepted = proposal.judged(judging_key, log_odds, state.partition)
        log_top = state.log_top.at[proposal.slots].set(log_whole + jnp.where(proposal.splitting, log_shares, 0))
        return state._replace(partition=partition, log_top=jnp.where(accepted, log_top, state.log_top)), None

    return jax.lax.scan(attempt, state, jax.random.split(key, NUM_SPLIT_MERGES))[0]


SWEEP = (split_and_merge, redraw_all)


@dataclass(frozen=True)
class GroupedGibbs(BlockedGibbs):
    moves: tuple[Any, ...] = SWEEP

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return "Blocked Gibbs with table counts" + ("" if self.target.truncation else " and split-merge moves")

    def state_at(self, labels: NDArray[np.int32], position: Any) -> State:
        state = super().state_at(labels, position)
        counts = np.asarray(state.partition.statistics.count)
        return state._replace(log_top=np.log(np.maximum(counts, 1) / (counts.sum() + 1)))

    def record(self, key: Key, state: State) -> dict[str, NDArray[Any]]:
        return trimmed(_describe(key, self.target, state), state.partition.labels, self.num_tracked)


def _concentration(target: Target, state: State) -> Array:
    return target.hyperparameters.values(state.position)["concentration"]


def _log_seatings(concentration: Array, log_top: Array, sizes: Array) -> Array:
    """Return the sum of log Γ(α·β + n) / Γ(α·β)."""
    return jnp.sum(log_multichoose(jnp.maximum(concentration * jnp.exp(log_top), 1e-30), sizes) + gammaln(sizes + 1))


@jit
def _describe(key: Key, target: Target, state: State) -> dict[str, Array]:
    table_key, top_key, group_key, atom_key = jax.random.split(key, 4)
    top = target.law(state.position).draw_weights(top_key, draw_tables(table_key, target, state))
    weights = with_group_weights(
        group_key, _concentration(target, state), top, sizes_by_group(state.partition.statistics)
    )
    return described(atom_key, target, state, weights)
