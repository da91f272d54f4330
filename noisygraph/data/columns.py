"""A table's columns as arrays, and which kind of thing each one holds."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from noisygraph.data.ids import as_array, factorise, is_missing
from noisygraph.data.names import NAMED_AS_ID, examples
from noisygraph.data.spelling import (
    DATE,
    GAPS,
    NUMBER,
    PLAIN,
    UnclearCell,
    as_typed,
    find_form,
    reader,
    seconds,
)

CATEGORY, TEXT, EMBEDDING = "category", "text", "embedding"
# Columns of these kinds are not used.
IDENTIFIER, EMPTY, LABEL, UNKNOWN = "id", "empty", "label", "unknown"
USED_KINDS = NUMBER, CATEGORY, TEXT, DATE, EMBEDDING

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese, Chinese and Korean put no spaces between words,
# or few. Each of their characters is a token, and so is each pair of them.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
# Python's \w leaves out accents and vowel signs, which would cut Hebrew, Arabic and Indic words.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
TOKEN = rf"[{_UNSPACED}{_EMOJI}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}]){{2,}}"
PAIR = rf"(?=([{_UNSPACED}]{{2}}))"

_CODE = re.compile(r"(?=.*\d)[\w#:-]+", re.ASCII)
_PRINTED_VECTOR = re.compile(r"\[\s*-?\d[-+\d.e,\s]*\]")  # as a CSV file holds an embedding
_FEW_VALUES = 50  # Up to here, values that repeat are categories, however many words they have.
_FEWEST_IDS = 30  # In fewer rows, any column may have no repeats.
_NEARLY_ALL = 0.9  # of the values in a column of ids are distinct

_Lists = list | tuple | set | frozenset | np.ndarray

_log = logging.getLogger("noisygraph")


def column_values(column: nw.Series[Any]) -> np.ndarray:
    """Return a column as a one-dimensional array, or as a matrix if its lists come as one."""
    if isinstance(column.dtype, nw.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if column.dtype == nw.Struct:
        return np.fromiter(column.to_list(), object, len(column))
    return as_array(column.to_native())


def kind_of(name: str, column: nw.Series[Any], sample: np.ndarray) -> str:
    """Say what `column` holds, from its type and from a `sample` of its values.

    Numbers and dates that are not written plainly have their form after a space: "number 0,0".
    """
    if sample.ndim == 2:
        return EMBEDDING if sample.dtype.kind in "biuf" else TEXT
    known = sample[~gaps_in(sample) if sample.dtype == object else sample == sample]
    if not len(known):
        return EMPTY
    declared = column.dtype in (nw.Categorical, nw.Enum)
    if known.dtype != object and not declared:
        if known.dtype.kind in "iuf" and _are_serial_numbers(name, known):
            return IDENTIFIER
        return {"M": DATE, "c": UNKNOWN}.get(known.dtype.kind, NUMBER)
    types = set(map(type, known))
    if any(issubclass(kind, dict | bytes) for kind in types):
        return UNKNOWN
    if all(issubclass(kind, _Lists) for kind in types):
        return EMBEDDING if _are_vectors(known) else TEXT
    if types == {str} and all(map(_PRINTED_VECTOR.fullmatch, known)):
        return EMBEDDING if are_printed_vectors(known[:1000]) else TEXT
    texts = known.tolist() if types == {str} else [_text(_value(cell)) for cell in known]
    return _kind_of_text(name, texts, declared)


def _kind_of_text(name: str, known: list[str], declared: bool) -> str:
    uses = Counter(known)
    distinct = [text.strip() for text in uses]
    try:
        counts = np.array(list(uses.values()))
        found = None if declared else find_form(f"features[{name!r}]", distinct, counts)
    except UnclearCell as error:
        raise _unclear(name, error) from None
    if found is not None:
        kind, form, values = found
        if kind == NUMBER and _are_serial_numbers(name, values.repeat(counts)):
            return IDENTIFIER
        return kind if form == PLAIN[kind] else f"{kind} {form}"
    unique = len(distinct) >= max(_FEWEST_IDS, _NEARLY_ALL * len(known))
    if unique and all(map(_CODE.fullmatch, distinct)):
        return IDENTIFIER
    if len(distinct) <= min(_FEW_VALUES, len(known) / 2):
        return CATEGORY
    n_tokens = np.mean([len(re.findall(TOKEN, text)) for text in distinct[:1000]])
    return TEXT if n_tokens >= 1.5 and not all(map(_CODE.fullmatch, distinct)) else CATEGORY


def _unclear(name: str, error: UnclearCell) -> ValueError:
    return ValueError(
        f"features[{name!r}] has {error.text!r}; {error}; correct it, convert the column to "
        "numbers or dates, or give it a categorical type"
    )


def _are_serial_numbers(name: str, known: np.ndarray) -> bool:
    """Tell whether whole numbers never repeat, and either count the rows or are named as ids."""
    if len(known) < _FEWEST_IDS or (known != np.floor(known)).any():
        return False
    distinct = np.unique(known)
    if len(distinct) < len(known):
        return False
    return bool(NAMED_AS_ID.search(name) or np.mean(np.diff(distinct) == 1) > 0.5)


def are_printed_vectors(texts: Sequence[str] | np.ndarray) -> bool:
    """Tell whether all `texts` are lists of numbers of one length, such as "[0.1, 0.2]"."""
    if not all(map(_PRINTED_VECTOR.fullmatch, texts)):
        return False
    try:
        return _are_vectors(map(_vector, texts))
    except ValueError:
        return False


def _are_vectors(lists: Iterable[Any]) -> bool:
    filled = [value for value in lists if len(value)]
    if len(set(map(len, filled))) != 1 or isinstance(filled[0], set | frozenset):
        return False
    return np.asarray(filled[0]).dtype.kind in "biuf"


def gaps_in(values: Iterable[Any]) -> np.ndarray:
    """Mark the values that are missing, blank or an empty list."""
    return np.array([not x.strip() if type(x) is str else _is_gap(x) for x in values], bool)


def as_kind(values: np.ndarray, name: str, kind: str, in_fit: bool = False) -> np.ndarray:
    """Return numbers or dates as an array of their own type, and other columns as they are.

    `kind` is what `kind_of` said in the fit. A word among the values is an error `in_fit`.
    """
    kind, _, form = kind.partition(" ")
    if kind not in PLAIN or values.dtype.kind in ("biufm" if kind == NUMBER else "M"):
        return values
    try:
        distinct, places = factorise(values)
    except TypeError:  # A list among the values cannot be hashed.
        distinct, places = values, np.arange(len(values))
    read = reader(kind, form or PLAIN[kind])
    items = [x.strip() if isinstance(x, str) else _value(x) for x in distinct.tolist()]

    def convert(item: Any) -> float | None:
        if isinstance(item, str):
            return read(item)
        if kind == DATE:
            return seconds(item) if isinstance(item, datetime) else None
        return item if isinstance(item, float) else None

    result = as_typed(kind, np.array(list(map(convert, items)), float))
    stray = [k for k in np.flatnonzero(result != result) if _text(items[k]).lower() not in GAPS]
    if stray and in_fit:
        raise _unclear(name, UnclearCell(str(distinct[stray[0]]), f"the others are {kind}s"))
    if stray:
        fault = f"features[{name!r}] held {kind}s in the fit, but has {examples(distinct[stray])}"
        # A word or two may stand for a gap. More than that is another kind of column.
        if values.dtype.kind in "iufM" or (len(stray) > 2 and np.isin(places, stray).mean() > 0.5):
            raise ValueError(fault)
        _log.warning(f"{fault}; such cells are read as gaps")
    return result[places]


def as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """Return floats, with NaN for a gap."""
    values = as_kind(values, name, NUMBER)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def as_dates(values: np.ndarray, name: str) -> np.ndarray:
    """Return times to the second, with NaT for a gap."""
    return as_kind(values, name, DATE).astype("datetime64[s]")


def as_texts(values: np.ndarray) -> list[str]:
    """Return each value as text, with "" for a gap. 7 and 7.0 are both "7"."""
    return [value.strip() if type(value) is str else _text(value) for value in values.tolist()]


def as_vectors(values: np.ndarray, width: int | None, name: str) -> np.ndarray:
    """Return a float32 row for each list of `width` numbers, with NaN for a gap."""
    rows = [k for k, value in enumerate(values) if not _is_gap(value)]
    try:
        lists = [_vector(values[k]) for k in rows]
        width = len(lists[0]) if width is None else width
        vectors = np.full((len(values), width), np.nan, np.float32)
        vectors[rows] = np.array(lists, np.float32).reshape(len(rows), width)
    except (TypeError, ValueError):
        raise ValueError(f"features[{name!r}] must hold lists of {width} numbers") from None
    return np.where(np.isinf(vectors), np.nan, vectors)


def _vector(value: Any) -> Any:
    if isinstance(value, str):
        return np.array(value.strip("[] ").replace(",", " ").split(), np.float32)
    return value


def _value(value: Any) -> Any:
    """Return a cell that is not text as a float or a datetime, if it is one of those."""
    if _is_gap(value):
        return None
    if isinstance(value, time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[s]").item()
    if hasattr(value, "to_timestamp"):  # a pandas Period
        value = value.to_timestamp()
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return float(value) if isinstance(value, Real | Decimal | np.bool_) else value


def _text(value: Any) -> str:
    if isinstance(value, _Lists):
        items: Sequence[Any] = sorted(value, key=str) if isinstance(value, set) else list(value)
        return " ".join(map(_text, items))
    if is_missing(value):
        return ""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value).strip()


def _is_gap(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return len(value) == 0 if isinstance(value, _Lists) else is_missing(value)
