"""A topic model's draws and corpus as ArviZ groups, and the way back."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from scipy import sparse

from npbayes.arrays import Ints
from npbayes.datasets.corpus import Corpus
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import decode_index, encode_index
from npbayes.inference.kernels import Draws
from npbayes.inference.nuts import STATISTICS
from npbayes.models.topics.estimate import ARRAYS, Estimate

_NUM_CHECKED = 100


def engine_groups(draws: Draws, corpus: Corpus, learned: list[str], truncation: str) -> Groups:
    """Sort what an engine returned into groups. SVI has no past likelihoods, and the same estimate in every chain."""
    chains = slice(None if "past_likelihoods" in draws else 1)
    arrays = ARRAYS | {name: ("step",) for name in ("past_counts", "past_likelihoods") if name in draws}
    raw = xr.Dataset({name: (("estimate", *dims), draws[name][chains]) for name, dims in arrays.items()})
    statistics = {name: draws[name] for name in (*STATISTICS, "token_log_likelihood", "left_out") if name in draws}
    return {
        "posterior": draws_dataset({name: draws[name] for name in ("num_topics", *learned)}),
        "sample_stats": draws_dataset(statistics),
        "raw": raw.assign_attrs(truncation=truncation),
        **_corpus_groups(corpus),
    }


def estimates_of(groups: Groups) -> list[Estimate]:
    raw, num_words = groups["raw"], groups["constant_data"].sizes["word"]
    return [Estimate.unpacked({n: raw[n].values[i] for n in ARRAYS}, num_words) for i in range(raw.sizes["estimate"])]


def corpus_of(groups: Groups) -> Corpus:
    stored, held = groups["constant_data"], None
    documents, vocabulary = (decode_index(stored.attrs[name]) for name in ("documents", "vocabulary"))
    if "cell_count" in stored:
        starts = np.append(0, stored["num_cells"].values.cumsum())
        cells = stored["cell_count"].values.astype(np.int64), stored["cell_word"].values, starts
        held = sparse.csr_array(cells, (len(documents), len(vocabulary)))

    totals = stored["length"].values, stored["frequency"].values
    ignored = stored["ignored"].values if "ignored" in stored else np.zeros(len(documents), np.int64)
    num_ignored, from_text = int(stored.attrs["num_ignored"]), bool(stored.attrs.get("from_text"))
    return Corpus(partial(_batches, held), held, documents, vocabulary, *totals, num_ignored, ignored, from_text)


def checked_documents(num_documents: int) -> Ints:
    """Return the places of the documents that the predictive groups imitate."""
    return np.unique(np.linspace(0, num_documents - 1, _NUM_CHECKED).astype(int))


def _batches(held: sparse.csr_array | None) -> Iterator[sparse.csr_array]:
    if held is None:
        raise ValueError("the corpus was streamed, so this fit does not hold it; pass the documents")
    return iter([held])


def _corpus_groups(corpus: Corpus) -> Groups:
    attributes = {"documents": encode_index(corpus.documents), "vocabulary": encode_index(corpus.vocabulary)}
    totals = {"length": ("document", corpus.lengths), "frequency": ("word", corpus.frequencies)}
    stored = xr.Dataset(
        totals, attrs=attributes | {"num_ignored": corpus.num_ignored, "from_text": int(corpus.from_text)}
    )
    if corpus.num_ignored:
        stored["ignored"] = "document", corpus.ignored
    if corpus.held is not None:
        stored["cell_count"] = "cell", corpus.held.data.astype(np.int32)
        stored["cell_word"] = "cell", corpus.held.indices.astype(np.int32)
        stored["num_cells"] = "document", np.diff(corpus.held.indptr)
    places = checked_documents(len(corpus.documents))
    distinct = np.concatenate([np.diff(batch.indptr) for batch in corpus.batches()])[places]
    observed = xr.Dataset({"distinct_words": ("document", distinct)}, {"document": places})
    return {"constant_data": stored, "observed_data": observed}
