"""Stick-breaking weights: the Dirichlet and Pitman-Yor processes (Ishwaran and James 2001)."""

from dataclasses import dataclass

from jax import Array

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Values
from npbayes.models.mixture.weights.protocol import LogWeights, MeanField, PartitionPrior, Weights, counts_of
from npbayes.priors import partitions
from npbayes.priors.compiling import pytree
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks
from npbayes.priors.sticks import stick_breaking


@pytree
@dataclass(frozen=True)
class PitmanYor(Weights):
    """With a discount of 0 it is the Dirichlet process."""

    def sample(self, values: Values, truncation: int) -> LogWeights:
        concentration, discount = self._parameters(values)
        log_weights = stick_breaking("weights", concentration, truncation, discount=discount)
        return LogWeights(log_weights, log_weights)

    def assign(
        self, key: Key, values: Values, log_weights: LogWeights, log_densities: Array, is_real: Array
    ) -> tuple[Array, partitions.Weights]:
        labels = draw_categorical(key, self.by_row(log_weights.local) + log_densities, axis=0)
        counts = counts_of(labels, is_real, len(log_densities))
        return labels, self._truncated(values).split_weights(log_weights.top, counts)

    def sites_near(self, values: Values, sizes: Array) -> dict[str, Array]:
        return {"weights_breaks": self._truncated(values).typical_breaks(sizes)}

    def partition_prior(self, values: Values, truncated: bool) -> PartitionPrior:
        return self._truncated(values) if truncated else InfiniteSticks(*self._parameters(values))

    def mean_field(self, values: Values, truncation: int) -> MeanField:
        return self._truncated(values)

    def _truncated(self, values: Values) -> TruncatedSticks:
        return TruncatedSticks(*self._parameters(values))

    def _parameters(self, values: Values) -> tuple[Array, Array]:
        return values["concentration"], values["discount"]
