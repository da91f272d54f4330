"""Turning a column of categories, text or embeddings into numbers.

Each encoder is fitted on a sample of one column. It gives a row of length 1 for a value, and
zeros for a gap or for a value that it has not met.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.data.columns import PAIR, TOKEN, as_dates, as_texts, as_vectors, gaps_in
from noisygraph.data.encoding.scaling import inverse_frequency, unit_rows
from noisygraph.storage.schema import record

_FEWEST_USES = 2  # A value in one row says nothing about any other row.
_MOST_VALUES = 30_000  # of a column. Rarer ones add to a model's size, and not to its accuracy.
_BUCKETS = 2**24  # for hashed words, so that few of them collide


@record("categories")
@dataclass(frozen=True)
class Categories:
    """A column for each of the `values`."""

    name: str
    values: list[str]

    @classmethod
    def fit(cls, name: str, sample: np.ndarray) -> Categories:
        uses: Counter[str] = Counter()
        for text, count in Counter(as_texts(sample)).items():
            uses[_one_form(text)] += count
        has_gaps = uses.pop("", 0) > 0
        values = sorted(x for x, count in uses.most_common(_MOST_VALUES) if count >= _FEWEST_USES)
        # That a value is missing may tell as much as the value.
        return cls(name, ["", *values] if values and has_gaps else values)

    @property
    def width(self) -> int:
        return len(self.values)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values)}

    def apply(self, values: np.ndarray) -> sp.csr_array:
        texts, known = as_texts(values), self._codes
        codes = {text: known.get(text, known.get(_one_form(text), -1)) for text in set(texts)}
        return _one_hot(np.fromiter(map(codes.get, texts), np.int32, len(texts)), self.width)


@record("calendar")
@dataclass(frozen=True)
class Calendar:
    """A date's place in a cycle of `width` steps of a NumPy time `unit`."""

    name: str
    unit: str
    width: int

    @classmethod
    def cycles(cls, name: str, sample: np.ndarray) -> list[Calendar]:
        """Return the month of the year, the day of the week and the hour, if they come round twice.

        Over a shorter time a cycle only restates the date, and would misread every later one.
        """
        dates, widths = as_dates(sample, name), {"M": 12, "D": 7, "h": 24}
        known = dates[~np.isnat(dates)]
        spans = {unit: np.ptp(known.astype(f"datetime64[{unit}]").astype(int)) for unit in widths}
        return [cls(name, unit, k) for unit, k in widths.items() if spans[unit] + 1 >= 2 * k]

    def apply(self, values: np.ndarray) -> sp.csr_array:
        steps = as_dates(values, self.name).astype(f"datetime64[{self.unit}]")
        codes = np.where(np.isnat(steps), -1, steps.astype(np.int64) % self.width)
        return _one_hot(codes.astype(np.int32), self.width)


@record("words")
@dataclass(frozen=True)
class Words:
    """TF-IDF of what the patterns `token` and `pair` find, hashed, and kept if in `buckets`."""

    name: str
    token: str
    pair: str
    n_buckets: int
    buckets: np.ndarray
    rarity: np.ndarray

    @classmethod
    def fit(cls, name: str, sample: np.ndarray) -> Words:
        settings = name, TOKEN, PAIR, _BUCKETS
        counts = cls(*settings, np.empty(0), np.empty(0)).count(sample)
        buckets, uses = np.unique(counts.indices, return_counts=True)
        kept = np.sort(np.argsort(-uses, kind="stable")[:_MOST_VALUES])
        kept = kept[(uses[kept] >= _FEWEST_USES) & (uses[kept] < len(sample))]
        return cls(*settings, buckets[kept], inverse_frequency(uses[kept], len(sample)))

    @property
    def width(self) -> int:
        return len(self.buckets)

    def count(self, values: np.ndarray) -> sp.csr_array:
        """Return how often each row has a token of each bucket."""
        try:
            from sklearn.feature_extraction.text import HashingVectorizer
        except ImportError:
            raise ImportError(
                f"features[{self.name!r}] is text, which needs scikit-learn; run "
                "pip install '.[text]' in the noisygraph folder, or leave that column out"
            ) from None
        tokens, pairs = re.compile(self.token).findall, re.compile(self.pair).findall

        def analyse(text: str) -> list[str]:
            text = unicodedata.normalize("NFKC", text).casefold()
            return tokens(text) if text.isascii() else tokens(text) + pairs(text)

        vectoriser = HashingVectorizer(
            analyzer=analyse,
            n_features=self.n_buckets,
            alternate_sign=False,
            norm=None,
            dtype=np.float32,
        )
        return sp.csr_array(vectoriser.transform(as_texts(values)))

    def apply(self, values: np.ndarray) -> sp.csr_array:
        counts = keep_columns(self.count(values), self.buckets)
        return unit_rows(counts, (1 + np.log(counts.data)) * self.rarity[counts.indices])


@record("vectors")
@dataclass(frozen=True)
class Vectors:
    """An embedding's direction from the `mean`. Its coordinates keep their common scale."""

    name: str
    mean: np.ndarray

    @classmethod
    def fit(cls, name: str, sample: np.ndarray) -> Vectors:
        vectors = as_vectors(sample, None, name)
        known = np.maximum(1, np.sum(vectors == vectors, axis=0))
        return cls(name, (np.nansum(vectors, axis=0, dtype=float) / known).astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.mean)

    def apply(self, values: np.ndarray) -> np.ndarray:
        centred = np.nan_to_num(as_vectors(values, self.width, self.name) - self.mean, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred, dtype=float))
        centred /= np.where(lengths > 0, lengths, 1)[:, None]
        return centred


@record("gaps")
@dataclass(frozen=True)
class Gaps:
    """Whether a text or an embedding is there at all, which may tell as much as what it says."""

    name: str
    width: int = 2

    def apply(self, values: np.ndarray) -> sp.csr_array:
        return _one_hot(gaps_in(values).astype(np.int32), self.width)


ColumnEncoder: TypeAlias = Categories | Calendar | Words | Vectors | Gaps


def keep_columns(matrix: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
    """Return `matrix[:, columns]` for sorted columns, at a cost that ignores the matrix's width."""
    places = np.searchsorted(columns, matrix.indices)
    kept = np.append(columns, -1)[places] == matrix.indices
    index = sp.get_index_dtype(maxval=matrix.nnz)
    indptr = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr].astype(index)
    parts = matrix.data[kept], places[kept].astype(index), indptr
    return sp.csr_array(parts, shape=(matrix.shape[0], len(columns)))


def _one_form(text: str) -> str:
    """Return `text` with composed accents and plain single spaces, which all look alike."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _one_hot(codes: np.ndarray, width: int) -> sp.csr_array:
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, codes[rows])), (len(codes), width))
