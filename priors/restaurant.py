"""The Chinese restaurant process: the partition that a Dirichlet or Pitman-Yor process makes of its draws."""

from functools import partial
from math import lgamma, prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from npbayes.arrays import Key
from npbayes.priors.checks import check_count, check_finite
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import log_multichoose
from npbayes.priors.sticks import check_pitman_yor


class _OrderOfAppearance(constraints.Constraint[Any]):
    """Integer labels that start at 0, where each new one is the lowest not yet used."""

    is_discrete = True
    event_dim = 1

    def __call__(self, x: ArrayLike) -> Array:
        labels = jnp.asarray(x)
        highest = jax.lax.cummax(labels, labels.ndim - 1)
        return jnp.all((jnp.diff(highest, prepend=-1) <= 1) & (labels >= 0) & (labels % 1 == 0), -1)

    def feasible_like(self, prototype: ArrayLike) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, object]]]:
        return (), ((), {})


class ChineseRestaurantProcess(Distribution):
    """The tables at which customers sit, numbered from 0 in order of first appearance.

    After i customers at K tables, the next joins table k with probability (n_k − discount) / (i + concentration), and
    opens one with probability (concentration + K·discount) / (i + concentration) (Pitman 1995).

    Each partition of the customers has exactly one such labelling, so `log_prob` is the log probability of the
    partition. Any other labelling has probability 0: renumber yours with ``pandas.factorize(labels)[0]``.

    Parameters
    ----------
    concentration, discount
        Numbers, or arrays that broadcast to the batch shape, with 0 ≤ discount < 1 and concentration > −discount.
    num_customers
        The event shape is (num_customers,).
    """

    arg_constraints = {"concentration": constraints.real, "discount": constraints.unit_interval}  # noqa: RUF012
    support = _OrderOfAppearance()

    def __init__(
        self,
        concentration: ArrayLike,
        num_customers: int,
        discount: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        check_count("num_customers", num_customers, lowest=1)
        check_finite(concentration=concentration, discount=discount)
        check_pitman_yor(concentration, discount)
        self.concentration, self.discount = jnp.broadcast_arrays(
            jnp.asarray(concentration, float), jnp.asarray(discount, float)
        )
        super().__init__(self.concentration.shape, (int(num_customers),), validate_args=validate_args)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        shape = (*sample_shape, *self.batch_shape)
        parameters = (jnp.broadcast_to(each, shape).ravel() for each in (self.concentration, self.discount))
        tables = jax.vmap(partial(_seat, *self.event_shape))(jax.random.split(key, prod(shape)), *parameters)
        return jnp.reshape(tables, (*shape, *self.event_shape))

    @validate_sample  # type: ignore[untyped-decorator]
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        (n,) = self.event_shape
        if jnp.shape(value)[-1:] != (n,):
            raise ValueError(f"value must end in an axis of {n} customers, but has shape {jnp.shape(value)}")
        sizes = jnp.vectorize(partial(jnp.bincount, length=n), signature="(n)->(n)")(jnp.asarray(value, int))
        concentration, discount = self.concentration[..., None], self.discount[..., None]
        openings = jnp.log(concentration + discount * jnp.arange(1, n)) * (sizes[..., 1:] > 0)
        # The factorials are large and nearly cancel, so they meet each other before they meet the parameters.
        factorials = gammaln(jnp.maximum(sizes, 2)).sum(-1, where=sizes > 2) - lgamma(n)
        joinings = log_multichoose(1 - discount, jnp.maximum(sizes - 1, 0))
        total = factorials + (openings.sum(-1) + joinings.sum(-1) - log_multichoose(self.concentration + 1, n - 1))
        return jnp.where(self.support(value), total, -jnp.inf)


@partial(jit, static_argnums=0)
def _seat(n: int, key: Key, concentration: Array, discount: Array) -> Array:
    """Seat n customers. Only the choice to open a table is sequential, so the time is nearly linear in n."""
    open_key, follow_key = jax.random.split(key)
    opens = _who_opens(jax.random.uniform(open_key, (n,)), concentration, discount)
    leaders = _whom_they_follow(follow_key, opens, discount)
    # Each round doubles the length of the chains followed, and every chain ends at a table's founder.
    founders = jax.lax.fori_loop(0, n.bit_length(), lambda _, leaders: leaders[leaders], leaders)
    return (jnp.cumsum(opens) - 1)[founders]


def _who_opens(uniforms: Array, concentration: Array, discount: Array) -> Array:
    def arrive(num_tables: Array, customer: tuple[Array, Array]) -> tuple[Array, Array]:
        seated, uniform = customer
        opens = (seated == 0) | (uniform * (concentration + seated) < concentration + discount * num_tables)
        return num_tables + opens, opens

    return jax.lax.scan(arrive, jnp.array(0), (jnp.arange(len(uniforms)), uniforms))[1]


def _whom_they_follow(key: Key, opens: Array, discount: Array) -> Array:
    """Pick an earlier customer to sit with. A founder weighs 1 − d and any other 1, so a table weighs n_k − d."""
    kind_key, rank_key = jax.random.split(key)
    seated, founders = jnp.arange(len(opens)), jnp.cumsum(opens) - opens
    picks_joiner = jax.random.uniform(kind_key, opens.shape) * (seated - discount * founders) < seated - founders
    rank = jax.random.randint(rank_key, opens.shape, 0, jnp.where(picks_joiner, seated - founders, founders))
    founders_then_joiners = jnp.argsort(~opens, stable=True)
    return jnp.where(opens, seated, founders_then_joiners[rank + picks_joiner * opens.sum()])
