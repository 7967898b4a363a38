"""What a fitted hidden Markov model offers."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from npbayes.arrays import Floats, Ints
from npbayes.datasets.sequences import continued, read_sequences
from npbayes.datasets.tables import Table
from npbayes.inference import audit
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import Estimates, Interval, central_interval, labelled, summarised
from npbayes.inference.memory import check_request
from npbayes.inference.partitions.point import Loss
from npbayes.inference.pooling import check_tables, draws_for_tables
from npbayes.inference.result import Findings, Run, SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.hmm import alignment, report
from npbayes.models.hmm.definition import HMMDefinition
from npbayes.models.hmm.draws import HMMDraws
from npbayes.models.hmm.groups import prior_groups, series_of
from npbayes.models.hmm.inputs import rows_ahead
from npbayes.models.hmm.moments import Moment
from npbayes.models.hmm.sequences import windows
from npbayes.models.hmm.stored import Stored, affordable
from npbayes.models.mixture.loops.shares import is_slow_to_score
from npbayes.models.mixture.results.partition import PartitionFit, Rows
from npbayes.models.mixture.summaries import groups
from npbayes.models.mixture.summaries.imputation import Imputation, informed_draws
from npbayes.models.mixture.summaries.parameters import (
    MATCHED,
    coefficient_table,
    parameter_labels,
    parameter_means,
    parameter_variables,
    rematch,
)
from npbayes.models.mixture.summaries.partitions import Partitions, affordable_draws
from npbayes.models.mixture.summaries.responses import resampled_inputs, without_ties
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.parts import measure_of, scored_cells
from npbayes.priors.checks import check_count
from npbayes.priors.components.component import Component

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUM_FORECASTS = 4000


@registered("HMMFit")
class HMMFit(PartitionFit):
    """A fitted `HDPHMM`.

    ``idata.posterior`` holds ``num_states``, the learned hyperparameters, and the ``transition`` matrix and parameters
    of the states in `states`. Each draw's states are matched to those, and pooled where several make up one, so there
    is no label switching. The unit of ``az.loo`` is a step given all the others. With several sequences, results for
    steps have the sequence as the first level of their index.
    """

    model: HMMDefinition
    _gibbs_mixes_better = True

    def __init__(self, model: HMMDefinition, groups: Groups, run: Run) -> None:
        super().__init__(model, groups, run)
        self._series = series_of(groups)
        self.model = reading.as_fitted(model, self._table)
        self._stored = Stored(groups, self._series, self._component, run.seed)
        rematch(groups, self._make_posterior)

    def states(self, loss: Loss = "vi") -> pd.Series:
        """Return each step's state, numbered from the commonest: the partition found to have the least expected loss.

        Parameters
        ----------
        loss
            ``"vi"`` is the variation of information, and gives the states that all other methods refer to.
            ``"binder"`` counts the pairs of steps put wrongly together or apart. It gives a finer partition, which
            keeps a weak regime apart if most draws do.
        """
        labels = self._stored.aligned.labels if loss == "vi" else self._stored.find_states(loss)
        return pd.Series(labels, self._table.rows, name="state", copy=True)

    def state_probabilities(self) -> pd.DataFrame:
        """Return each step's probability of each state in `states`."""
        return pd.DataFrame(
            alignment.state_probabilities(self._stored.aligned, *self._stored.paths), self._table.rows, self._states
        )

    def emissions(self) -> pd.DataFrame:
        """Return a row for each state in `states`: its number of steps, and its posterior mean parameters.

        Empty rows at the end of a sequence are not counted. Coefficients come with the ends of their 90% intervals.
        """
        means = parameter_means(self.posterior, parameter_labels(self._draws.units, self._table.columns))
        steps = np.bincount(self._stored.aligned.labels[self._series.fitted], minlength=len(self._states))
        return pd.DataFrame({"steps": steps} | means, self._states)

    def coefficients(self, interval: float = 0.9) -> Estimates:
        """Return a row for each state, response and term of a linear component: its mean, sd and central interval."""
        return coefficient_table(self.posterior, self._draws.units, self._table.columns, "state", interval)

    @overload
    def step_mean(self, interval: None = None) -> Rows: ...
    @overload
    def step_mean(self, interval: float) -> Interval[Rows]: ...
    def step_mean(self, interval: float | None = None) -> Rows | Interval[Rows]:
        """Return the mean of each step's distribution, allowing for doubt about its state and that state's parameters.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), which bounds that mean and not the values. A
        linear component's mean is that at the step's inputs or lags, and is NaN without them. Columns of labels,
        multinomial counts and families of your own are left out.
        """
        return self._moment("mean", interval)

    @overload
    def step_sd(self, interval: None = None) -> Rows: ...
    @overload
    def step_sd(self, interval: float) -> Interval[Rows]: ...
    def step_sd(self, interval: float | None = None) -> Rows | Interval[Rows]:
        """Return the standard deviation of each step about its mean, as `step_mean` does that mean."""
        return self._moment("sd", interval)

    @overload
    def transitions(self, interval: None = None) -> pd.DataFrame: ...
    @overload
    def transitions(self, interval: float) -> Interval[pd.DataFrame]: ...
    def transitions(self, interval: float | None = None) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the mean transition matrix among `states`, from row to column, given that the next state is not new.

        An `interval` such as 0.9 gives the triple (mean, lower, upper).
        """
        draws = self.posterior["transition"].values.reshape(-1, len(self._states), len(self._states))
        arrays = summarised(lambda block: draws[:, block], draws.shape[1], draws[:, 0].size, interval)
        return labelled(arrays, self._states, self._states.rename("next_state"))

    def dwell_times(self, interval: float = 0.9) -> Estimates:
        """Return the posterior median of each state's expected stay, in steps, and its central interval.

        The posterior mean would be infinite for a state that is never seen to end.
        """
        leaving = np.maximum(1 - np.diagonal(self._transitions, axis1=1, axis2=2), 1e-15)
        found = np.quantile(1 / leaving, [0.5, *central_interval(interval)], 0).T
        return Estimates(found, self._states, ["dwell", "lower", "upper"])

    def change_probability(self) -> pd.Series:
        """Return the probability that each step is in another state than the one before it. A first step has 0."""
        paths = self._stored.paths[1]
        chances = np.where(self._series.starts, 0, np.mean(paths != np.roll(paths, 1, 1), 0))
        return pd.Series(chances, self._table.rows, name="change_probability")

    @overload
    def forecast(
        self, steps: int, interval: None = None, *, inputs: object = None, sequence: object = None, seed: int = 0
    ) -> pd.DataFrame | pd.Series: ...
    @overload
    def forecast(
        self, steps: int, interval: float, *, inputs: object = None, sequence: object = None, seed: int = 0
    ) -> Interval[pd.DataFrame | pd.Series]: ...
    def forecast(
        self,
        steps: int,
        interval: float | None = None,
        *,
        inputs: object = None,
        sequence: object = None,
        seed: int = 0,
    ) -> pd.DataFrame | pd.Series | Interval[pd.DataFrame | pd.Series]:
        """Return the predictive mean of the next `steps`, or for labels their mode, from 4,000 simulations.

        Parameters
        ----------
        steps
            How far ahead. An evenly spaced index is continued.
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper). A label has no interval.
        inputs
            A `Regression`'s inputs at those steps: a table, or the values of a lone input.
        sequence
            Which one to continue, by its name or its place in the fitted list. By default the last.
        seed
            For the simulations.
        """
        check_count("steps", steps, 1)
        check_request(
            "the forecasts", 4.0 * steps * _NUM_FORECASTS * (1 + 3 * self._stored.num_lagged), "ask for fewer steps"
        )
        (which, paths), rng, part = self._stored.paths, np.random.default_rng(seed), self._series.part(sequence)
        ahead = rows_ahead(self._component, self._table.columns, steps, inputs)
        turns = np.resize(np.arange(len(which)), _NUM_FORECASTS)
        recent = slice(self._draws.first_needed(self._table.values[part]) + part.start, part.stop)
        simulation = self._draws.simulation(rng, which[turns], paths[turns, recent], self._table.values[recent], ahead)
        return self._summarised(simulation, rng, interval, continued(self._series.times(part), steps))

    @overload
    def impute(self, interval: None = None, *, num_tables: None = None, seed: int = 0) -> Rows: ...
    @overload
    def impute(self, interval: float, *, num_tables: None = None, seed: int = 0) -> Interval[Rows]: ...
    @overload
    def impute(self, interval: None = None, *, num_tables: int, seed: int = 0) -> list[Rows]: ...
    def impute(
        self, interval: float | None = None, *, num_tables: int | None = None, seed: int = 0
    ) -> Rows | Interval[Rows] | list[Rows]:
        """Return the data with each missing number filled by its posterior mean, and each label by its mode.

        An `interval` such as 0.9 gives the triple (mean, lower, upper). `num_tables` gives a list of tables instead,
        each completed by one draw, for `npbayes.pool`.
        """
        (which, paths), table, rng = self._stored.paths, self._table, np.random.default_rng(seed)
        check_tables(num_tables, interval, table.values.nbytes)
        cost = 8 * self._stored.num_lagged**2 * int(np.isnan(table.values).any(1).sum())  # of an autoregression's gaps
        few = affordable(len(which), cost)
        few = informed_draws(rng, self._draws.units, table.values, paths, num_tables) if num_tables else few
        missing = self._draws.imputation(rng, which[few], paths[few], table.values, self._series.starts)
        if not num_tables:
            return self._summarised(missing, rng, interval, table.rows)
        return [reading.labelled(own, self._component, table, table.rows, drawn=True) for own in missing.completed(rng)]

    def log_density(self, new: object, sequences: object = None) -> pd.Series:
        """Return the log posterior predictive density of each new sequence, which is given as for `fit`.

        It is the log of an average over the draws. For a sequence as long as the fitted data, a few draws carry that
        average, and it tends to be a little low. A symbol that the fit has not seen scores below all that it has.
        """
        steps, starts, names = read_sequences(new, sequences, "new")
        table = reading.read_new(steps, self._component, self._table.columns, "new")
        found = self._draws.log_likelihoods(affordable(len(self._draws), len(starts)), table.values, starts)
        unseen = table.log_chances_of_unseen(self._component, len(self._series.starts)).sum(1)
        found += np.add.reduceat(unseen, np.flatnonzero(starts))
        return pd.Series(logsumexp(found, 0) - np.log(len(found)), names, name="log_density")

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame | pd.Series:
        """Draw one new sequence of `n` steps from the posterior predictive. Inputs are resampled from the data."""
        check_count("n", n, 1)
        check_request(f"{n:,} steps", 16.0 * n * (1 + len(self._table.columns)), "ask for fewer at a time")
        rng = np.random.default_rng(seed)
        inputs = resampled_inputs(rng, self._draws.units, self._table.values, n)
        values = self._draws.sequences(rng, rng.integers(len(self._draws), size=1), np.arange(n) == 0, inputs)[0]
        return reading.labelled(values, self._component, self._table, drawn=True)

    def plot(
        self, columns: object = None, sequence: object = None, *, kind: Literal["states", "moments"] = "states"
    ) -> "Figure":
        """Draw the series coloured by state, the probability of a change, the transitions and the count of states.

        Parameters
        ----------
        columns
            Those to show. By default the first three.
        sequence
            One to show alone, by its name or its place in the fitted list. By default all are shown, end to end.
        kind
            ``"moments"`` draws `step_mean` among the values, and `step_sd` below it, with 90% bands.
        """
        from npbayes.models.hmm import plots  # Matplotlib loads slowly

        part = slice(0, len(self._series.starts)) if sequence is None else self._series.part(sequence)
        if kind == "moments":
            means, sds = (self._stored.step_moments.summaries(moment, 0.9) for moment in ("mean", "sd"))
            return plots.moments(self._series, means, sds, columns, part)
        if kind != "states":
            raise ValueError(f"kind must be 'states' or 'moments', not {kind!r}")
        found = plots.Regimes(
            self._series,
            self._component.column_categories(self._table.columns),
            self._stored.aligned.labels,
            self.change_probability().to_numpy(),
            self.transitions().to_numpy(),
            self._draws.arrays["num_states"],
        )
        return plots.plot(found, columns, part)

    @property
    def _table(self) -> Table:
        return self._series.table

    @property
    def _component(self) -> Component:
        return self.model.resolved[0]

    @property
    def _draws(self) -> HMMDraws:
        return self._stored.draws

    def _moment(self, moment: Moment, interval: float | None) -> Rows | Interval[Rows]:
        found, table = self._stored.step_moments.summaries(moment, interval), self._table
        frames = [
            pd.DataFrame(np.transpose(own), table.rows, table.columns[list(found)])
            for own in zip(*found.values(), strict=True)
        ]
        frames = [frame.iloc[:, 0] if table.flat else frame for frame in frames]
        return frames[0] if interval is None else Interval(*frames)

    @property
    def _states(self) -> pd.Index:
        return pd.RangeIndex(self._stored.aligned.labels.max() + 1, name="state")

    @cached_property
    def _transitions(self) -> Floats:
        return alignment.transitions(self._draws, self._stored.aligned)

    @property
    def _scalars(self) -> dict[str, object]:
        return {name: self.raw[name].values for name in ["num_states", *sorted(self.model.hyperparameters.priors)]}

    def _point_partition(self) -> Ints:
        return self._stored.aligned.labels

    def _partitions(self) -> Partitions:
        (which, paths), values, seen = self._stored.paths, self._table.values, self._table.filled
        few, table = affordable_draws(len(which), values), self._observed_table().set_axis(self._table.rows)
        return Partitions.of(
            self._stored.aligned, values, table, seen, which[few], paths[few][:, seen], self._series.starts
        )

    def fitted_arguments(self) -> tuple[object, ...]:
        steps = reading.labelled(self._table.values, self._component, self._table, self._table.rows)
        return (steps,) if self._series.names is None else (steps.droplevel(0), steps.index.get_level_values(0))

    def _observed_table(self) -> pd.DataFrame:
        return pd.DataFrame(reading.labelled(self._table.values, self._component, self._table))

    def _replicated_tables(self, rng: np.random.Generator, number: int) -> pd.DataFrame:
        which = draws_for_tables(rng, len(self._draws), number)
        values = self._draws.sequences(rng, which, self._series.starts, self._table.values)
        return pd.DataFrame(reading.labelled(np.vstack(list(values)), self._component, self._table))

    def _summarised(
        self, missing: Imputation, rng: np.random.Generator, interval: float | None, rows: pd.Index
    ) -> pd.DataFrame | pd.Series | Interval:
        arrays = missing.summaries(rng, interval, reading.labelled_places(self._component, self._table.columns))
        tables = [reading.labelled(values, self._component, self._table, rows) for values in arrays]
        return tables[0] if interval is None else Interval(*tables)

    def _make_posterior(self) -> xr.Dataset:
        shape, states = self.raw["num_states"].shape, self._states.to_numpy()
        chances = self._transitions / self._transitions.sum(2, keepdims=True)
        variables, coords = parameter_variables(self._stored.aligned, self._table.columns, shape, "state")
        variables["transition"] = ("state", "next_state"), chances.reshape(*shape, *chances.shape[1:])
        return draws_dataset(self._scalars | variables, state=states, next_state=states, **coords).assign_attrs(MATCHED)

    def audited(self) -> dict[str, np.ndarray]:
        paths = self._stored.paths[1]
        size = paths.max() + 1
        shares = np.array([np.bincount(path, minlength=size) for path in paths]) / paths.shape[1]
        steps, starts = windows(self._series.starts, 10, audit.NUM_PROBES // 10)
        densities = self._draws.log_conditionals(self._table.values[steps], starts)[:, self._table.filled[steps]]
        return {"the states' shares": audit.sizeable(shares[None], paths.shape[1]), "the density": densities[None]}

    def _label_free(self) -> Mapping[Hashable, xr.DataArray]:
        return self.raw[list(self._scalars)]

    def _model_checks(self) -> Iterator[Check]:
        return report.checks(self.stored, self._series, self._draws, self.model.resolved[1], len(self._states))

    def _findings(self) -> Findings:
        states = self.emissions()
        states.insert(1, "dwell", self.dwell_times()["dwell"])
        return report.findings(self.model, self.raw, self._series, states)

    def loo_unit(self, log_likelihood: xr.Dataset) -> str:
        # These do not compare even on the same steps: a step left out of an autoregression is still the next one's lag.
        return "observation given its lags" if self._stored.num_lagged else "observation given the others"

    def separable_data(self) -> SeparableData:
        raise ValueError(
            "its steps depend on one another. Fit each model to the start of the series, and compare their "
            "log_density() of the rest"
        )

    def scored_values(self, in_folds: bool = False) -> Floats:
        return np.asarray(self._table.values[scored_cells(self._draws.units, self._table.values)])

    def scored_measure(self, in_folds: bool = False) -> Ints:
        return measure_of(self._draws.units, self._table.values)[scored_cells(self._draws.units, self._table.values)]

    def _log_likelihood_is_slow(self) -> bool:
        return is_slow_to_score(self._draws.units, self._table.values, self.raw["weight"].size)

    def _log_likelihood_bytes(self) -> float:
        return 8.0 * len(self._draws) * len(self._series.starts)

    def _make_groups(self, name: str, seed: int) -> Groups:
        shape, table = self.raw["num_states"].shape, self._table
        if name == "log_likelihood":
            check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out data with log_density()")
            seen = scored_cells(self._draws.units, table.values).any(1)
            values = self._draws.log_conditionals(table.values, self._series.starts)[:, seen].reshape(*shape, -1)
            values = without_ties(self._draws.units, values)
            return {name: draws_dataset({"x": (("row",), values)}, row=coordinate(table.rows)[seen])}
        if name == "prior":
            return prior_groups(self.model, self._series, seed)
        check_request("the posterior predictive", float(len(self._draws) * table.values.nbytes), "use sample(n)")
        values = self._draws.sequences(
            np.random.default_rng(seed), np.arange(len(self._draws)), self._series.starts, table.values
        )
        return {name: groups.replicates_group(values.reshape(*shape, *table.values.shape), table)}
