"""How documents' shares move with covariates: linear regressions, pooled over draws of the tokens' topics.

The fit's prior is the same for every document, so it would pull their shares together and flatten any trend. So the
draws come from a chain that takes turns, as in data augmentation (Tanner and Wong 1987): the tokens' topics given the
topics' words and a prior that follows the regression, and the regression given those. Rubin's rules pool them.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from npbayes.arrays import Bools, Floats, Ints
from npbayes.datasets.corpus import Corpus
from npbayes.datasets.covariates import read_covariates
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.intervals import central_interval
from npbayes.inference.memory import check_request
from npbayes.inference.pooling import pool
from npbayes.models.topics.document_loops import reassign
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.tokens import Tokens

BASELINE = "(baseline)"
_MIN_SWEEPS, _MAX_SWEEPS = 45, 300
_TERMS_TO_SPEND = 5e9
_MIN_TILT = 0.02  # a line may pass below 0, where a prior may not
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Design:
    """The `used` documents' `inputs`, with a column for each of the `terms`, and the independent group of each."""

    used: Bools
    inputs: Floats
    terms: list[Hashable]
    groups: Ints

    @classmethod
    def read(cls, covariates: object, groups: object, corpus: Corpus) -> "Design":
        """Numbers are centred, and labels are set against their first. Documents that lack anything are left out."""
        table = read_covariates(covariates, corpus.documents, "covariates", "documents")
        codes = np.arange(len(table)) if groups is None else _group_codes(groups, corpus.documents)
        used = table.notna().all(axis=1).to_numpy() & (corpus.lengths > 0) & (codes >= 0)
        columns = [(BASELINE, np.ones(used.sum())), *_terms(table[used])]
        codes = np.unique(codes[used], return_inverse=True)[1]
        if (count := len(np.unique(codes))) <= len(columns):
            unit = "documents with words and covariates" if groups is None else "groups"
            raise ValueError(f"{len(columns)} coefficients need more {unit} than {count}")
        terms, inputs = [name for name, _ in columns], np.column_stack([values for _, values in columns])
        heights = np.abs(np.diag(np.linalg.qr(inputs / np.linalg.norm(inputs, axis=0), "r")))
        for place in np.flatnonzero(heights < _TOLERANCE**0.5):
            raise ValueError(f"covariate {terms[place]!r} is a linear function of {terms[1:place]}; drop one of them")
        return cls(used, inputs, terms, codes)

    def levers(self) -> tuple[Floats, Floats]:
        """Return what each document's share adds to the coefficients, and what its residual adds to their jackknife."""
        basis, triangle = np.linalg.qr(self.inputs)
        members, size = self.membership(), basis.shape[1]
        check_request("the regression", 16.0 * len(basis) * size**2, "use fewer covariates, or fewer labels")
        rests = np.eye(size) - (members @ (basis[:, :, None] * basis[:, None]).reshape(-1, size**2)).reshape(
            -1, size, size
        )
        values, vectors = np.linalg.eigh(rests)
        for group in np.flatnonzero(values[:, 0] < _TOLERANCE):
            pulls = np.abs(np.linalg.solve(triangle, vectors[group, :, 0])) * self.inputs.std(0)
            unit = "document" if len(rests) == len(basis) else "group"
            raise ValueError(
                f"the effect of {self.terms[int(pulls.argmax())]!r} rests on a single {unit}, so it has no interval; "
                "join rare labels, or drop the covariate"
            )
        left_out = np.einsum("dij,dj->di", np.linalg.inv(rests)[self.groups], basis)
        return np.linalg.solve(triangle, basis.T), np.linalg.solve(triangle, left_out.T)

    def membership(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.groups)), (self.groups, np.arange(len(self.groups)))))


@one_blas_thread()
def effects(
    estimate: Estimate, corpus: Corpus, members: Ints, design: Design, interval: float, seed: int
) -> pd.DataFrame:
    """Return a row for each term within each set of topics. `members` has each topic's set."""
    central_interval(interval)
    size, (num_documents, num_terms) = int(members.max()) + 1, design.inputs.shape
    check_request("the shares", 40.0 * num_documents * size, "use themes().effects, or pass fewer documents")
    (fit, jackknife), membership, rng = design.levers(), design.membership(), np.random.default_rng(seed)
    tokens, topics = Tokens.of(corpus.counts()[np.flatnonzero(design.used)]), estimate.probabilities()
    table = np.ascontiguousarray((topics / topics.max(0)).T, np.float32)
    num_sweeps = int(np.clip(_TERMS_TO_SPEND / len(tokens.words) / len(topics), _MIN_SWEEPS, _MAX_SWEEPS))
    labels, tilts, draws = (topics.T * estimate.prior).argmax(1)[tokens.words], np.ones((num_documents, size)), []
    for _ in range(num_sweeps):
        given = tokens.document_starts, tokens.words, table, estimate.prior, members.astype(np.int64), tilts
        shares = reassign(*given, labels, rng.random(len(labels))) / tokens.lengths[:, None]
        coefficients = fit @ shares
        errors = shares - design.inputs @ coefficients
        variances = [np.sum(((membership * own) @ errors) ** 2, 0) for own in jackknife]
        draws.append((coefficients.T.ravel(), np.transpose(variances).ravel()))
        # The wild bootstrap draws all coefficients together, with the jackknife's covariance.
        drawn = coefficients + (jackknife * rng.standard_normal(membership.shape[0])[design.groups]) @ errors
        tilts = np.maximum(design.inputs @ drawn / np.maximum(shares.mean(0), 1e-12), _MIN_TILT)
    estimates, variances = zip(*draws[num_sweeps // 3 :], strict=True)
    return pool(estimates, variances, interval, degrees_of_freedom=membership.shape[0] - num_terms).to_frame()


def _group_codes(groups: object, documents: pd.Index) -> Ints:
    if not pd.api.types.is_list_like(groups) or isinstance(groups, pd.DataFrame):
        raise TypeError(
            f"groups must be a list or a series with a label for each document, not {type(groups).__name__}"
        )
    codes = pd.factorize(pd.Series(groups))[0]
    codes = pd.Series(codes, groups.index) if isinstance(groups, pd.Series) else codes
    return np.asarray(read_covariates(codes, documents, "groups", "documents").iloc[:, 0], int)


def _terms(table: pd.DataFrame) -> Iterator[tuple[Hashable, Floats]]:
    for name, column in table.items():
        if column.nunique() < 2:
            raise ValueError(f"covariate {name!r} is the same for all documents that have words and covariates")
        if isinstance(column.dtype, pd.CategoricalDtype):
            first, *others = column.cat.remove_unused_categories().cat.categories
            yield from ((f"{name}: {label} − {first}", (column == label).to_numpy(float)) for label in others)
        else:
            yield name, (column - column.mean()).to_numpy()
