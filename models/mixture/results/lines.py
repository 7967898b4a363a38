"""What a fitted mixture of regressions says about the response of new rows."""

from collections.abc import Callable, Hashable
from typing import overload

import numpy as np
import pandas as pd

from npbayes.arrays import Floats
from npbayes.datasets.tables import read_frame
from npbayes.inference.intervals import Interval, central_interval
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.summaries.responses import Mixed, distributions, regressions
from npbayes.models.mixture.tables.parts import LinearPart
from npbayes.models.mixture.tables.reading import read_aligned
from npbayes.priors.checks import check_finite, check_numbers


class LinesFit(ClusteredFit):
    @overload
    def expected(self, x: object, interval: None = None, *, response: Hashable = None) -> pd.Series: ...
    @overload
    def expected(self, x: object, interval: float, *, response: Hashable = None) -> Interval[pd.Series]: ...
    def expected(
        self, x: object, interval: float | None = None, *, response: Hashable = None
    ) -> pd.Series | Interval[pd.Series]:
        """Return the mean of a `Regression`'s response at each row of `x`, over all the clusters.

        Parameters
        ----------
        x
            A table with the inputs, or the values of a lone input. Any other fitted columns in it weigh the clusters.
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper). It bounds the mean, and not a new row.
        response
            Which one, if there are several.
        """
        return self._of_response(Mixed.means, x, interval, response)

    @overload
    def cdf(self, x: object, value: float, interval: None = None, *, response: Hashable = None) -> pd.Series: ...
    @overload
    def cdf(self, x: object, value: float, interval: float, *, response: Hashable = None) -> Interval[pd.Series]: ...
    def cdf(
        self, x: object, value: float, interval: float | None = None, *, response: Hashable = None
    ) -> pd.Series | Interval[pd.Series]:
        """Return the chance that a `Regression`'s response is below `value`. The rest is as for `expected`."""
        check_numbers(value=value)
        check_finite(value=value)
        return self._of_response(lambda mixed: mixed.below(value), x, interval, response)

    def _of_response(
        self, function: Callable[[Mixed], Floats], x: object, interval: float | None, response: Hashable
    ) -> pd.Series | Interval[pd.Series]:
        part, ends = self._regression(response), [] if interval is None else central_interval(interval)
        values, rows = self._given(x, part)
        predictive = self._draws.predictive.thinned(self._draws.scoring_draws)
        frames, occupied = predictive.draws[f"{ATOM_PREFIX}{part.name}"], predictive.draws["weight"] > 0
        found = []
        for mixed in distributions(part, frames, occupied, values, predictive.shares(values)):
            # A draw counts for as much as it expects the row's other cells.
            masses = np.maximum(mixed.weights.sum(1), np.finfo(float).tiny)
            draws = function(mixed) / masses
            found.append(
                [np.average(draws, weights=masses), *np.quantile(draws, ends, weights=masses, method="inverted_cdf")]
            )
        series = [pd.Series(own, rows, name=self._table.columns[part.places[0]]) for own in np.transpose(found)]
        return Interval(*series) if ends else series[0]

    def _regression(self, response: Hashable) -> LinearPart:
        parts = {self._table.columns[part.places[0]]: part for part in regressions(self._draws.units)}
        if not parts:
            raise ValueError("this fit has no Regression component, and so no response; see DPRegression too")
        if response not in parts and (response is not None or len(parts) > 1):
            raise ValueError(f"response must be one of {list(parts)}, not {response!r}")
        return parts.get(response) or next(iter(parts.values()))

    def _given(self, x: object, part: LinearPart) -> tuple[Floats, pd.Index]:
        """Return whole rows without the response, and their index. A lone input's values are their own."""
        (frame, is_flat), columns = read_frame(x, "x"), self._table.columns
        inputs = columns[part.places[1:]]
        if is_flat and len(inputs) == 1:
            frame = frame.set_axis(inputs, axis=1)
            frame = frame if isinstance(x, pd.Series) else frame.set_axis(pd.Index(frame.iloc[:, 0]))
        if absent := [name for name in inputs if name not in frame.columns]:
            raise ValueError(f"x lacks the input {absent[0]!r}; give a table with the columns {inputs.tolist()}")
        frame = frame.drop(columns=[columns[part.places[0]]], errors="ignore").reindex(columns=columns)
        values = read_aligned(frame, self._component, "x").values
        if (is_unknown := np.isnan(part.units.offsets(values[:, part.places])[1]).any(1)).any():
            row = frame.index[is_unknown].tolist()[0]
            raise ValueError(f"row {row!r} of x has an input that is missing, or a label that has no coefficient")
        return values, frame.index
