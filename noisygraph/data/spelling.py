"""Numbers, dates and truth values that are written as text, in a file or in a data frame.

A column is written in one form, which is a short text that a saved model keeps:

    number  "0.0" or "0,0" by its decimal mark, perhaps with a unit: "$0.0", "0,0kg"; or "yes/no"
    date    "ISO", "day first" or "month first"

`find_form` tells the form of a column, and `reader` reads cells in it.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import islice

import numpy as np

NUMBER, DATE = "number", "date"
PLAIN = {NUMBER: "0.0", DATE: "ISO"}
FLAG = "yes/no"

ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
GAPS = ERRORS | {"", "-", "?", "missing", "unknown"}
GAPS |= {"na", "n/a", "nan", "nat", "none", "null", "<na>", r"\n"}
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

# A number by its decimal mark. The other mark, a space or an apostrophe may part thousands.
_GROUP_MARKS = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}
NUMBERS = {
    m: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{m}]\d*)?|[{m}]\d+)([eE][-+]?\d+)?"
    )
    for m, group in _GROUP_MARKS.items()
}
BARE_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")  # with either mark
GROUP_MARK = {mark: re.compile(f"[{group}]") for mark, group in _GROUP_MARKS.items()}
_WITH_UNIT = re.compile(r"-?([$€£¥₹]?) ?-?\d(?:[\d.,]|\s\d)*\s?([^\d\s.,]{0,5})")
_CODE = re.compile(r"0\d+")  # Zeros in front mark a code, such as a postcode, and not a quantity.

_TIME = re.compile(r" ([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?\s?([ap]m)?", re.IGNORECASE)
_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_ANY_ORDER = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
_DAYS = {"ISO": (), "day first": ("%d %m %Y",), "month first": ("%m %d %Y",)}

_SAMPLE = 200  # distinct values, on which a form must do best before it is tried on all
_STRAY_SHARE = 0.1  # Fewer words than this among numbers are mistakes, and more are codes.

_log = logging.getLogger("noisygraph")


class UnclearCell(ValueError):
    """The `text` of a cell has no reading in its column, or two. The message gives the cause."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(cause)
        self.text = text


def find_form(
    name: str, texts: Sequence[str], counts: np.ndarray, decimal: str | None = None
) -> tuple[str, str, np.ndarray] | None:
    """Return a column's kind, its form and the value of each text, or None for words and codes.

    `texts` are its distinct cells without outer spaces, and `counts` says how often each occurs.

    >>> find_form("price", ["1.200,50", "n/a", "7"], np.ones(3))
    ('number', '0,0', array([1200.5,    nan,    7. ]))
    """
    filled = np.array([text.lower() not in GAPS for text in texts], bool)
    forms = likely_forms(_sample(texts, filled), decimal) if filled.any() else []
    if not forms:
        return None
    readings = {form: read_all(*form, texts) for form in forms}
    strays = {form: filled & np.isnan(values) for form, values in readings.items()}
    kind, form = best = min(forms, key=lambda form: counts[strays[form]].sum())
    if kind == NUMBER and any(map(_CODE.fullmatch, texts)):
        return None
    if not strays[best].any():
        for other in forms:
            if other[0] == kind and not strays[other].any():
                _check_same(kind, texts, filled & (readings[best] != readings[other]))
        return kind, form, readings[best]

    unread = _sample(texts, strays[best])
    error = UnclearCell(unread[0], f"the others are {kind}s")
    # A spreadsheet shows a date that has lost its format as a number.
    for other in likely_forms(unread, decimal):
        if other[0] != kind and not np.isnan(read_all(*other, unread)).any():
            raise error
    n_stray = counts[strays[best]].sum()
    n_read = counts[filled & ~strays[best]].sum()
    if n_stray >= n_read or form == FLAG or any(parts_of(form)[::2]):
        return None
    if n_stray <= max(1, _STRAY_SHARE * n_read):
        raise error
    _log.warning(f"{name} has words among its {kind}s, so it is read as words")
    return None


def _sample(texts: Sequence[str], among: np.ndarray) -> list[str]:
    places = np.flatnonzero(among)
    return [texts[k] for k in places[:: 1 + len(places) // _SAMPLE]]


def _check_same(kind: str, texts: Sequence[str], differs: np.ndarray) -> None:
    """Refuse a cell that `differs` between two forms, both of which fit its whole column."""
    text = texts[int(differs.argmax())]
    if differs.any() and kind == DATE:
        raise UnclearCell(text, "the day or the month could come first, unlike 2024-01-31")
    if differs.any() and "," in text:  # A point is a decimal mark unless something says no.
        raise UnclearCell(text, "its mark could part thousands or decimals")


def likely_forms(sample: list[str], decimal: str | None) -> list[tuple[str, str]]:
    """Return the kinds and forms that fit the most cells of `sample`, the plainest first."""
    units = (found.groups() for found in map(_WITH_UNIT.fullmatch, sample) if found)
    used = [("", ""), *islice(filter(any, units), 1)]
    amounts = [f"{before}0{mark}0{after}" for before, after in used for mark in decimal or ".,"]
    forms = [(NUMBER, form) for form in [*amounts, FLAG]] + [(DATE, form) for form in _DAYS]
    fits = {form: len(sample) - list(map(reader(*form), sample)).count(None) for form in forms}
    needed = max(len(sample) / 4, *fits.values())
    return [form for form in forms if fits[form] >= needed]


def read_all(kind: str, form: str, texts: Sequence[str]) -> np.ndarray:
    """Return floats or times, with NaN or NaT for what is not written in `form`."""
    return as_typed(kind, np.array(list(map(reader(kind, form), texts)), float))


def as_typed(kind: str, values: np.ndarray) -> np.ndarray:
    """Return what a `reader` gave as an array of the type of `kind`."""
    return values if kind == NUMBER else np.round(1e6 * values).astype("datetime64[us]")


def reader(kind: str, form: str) -> Callable[[str], float | None]:
    """Return the function that gives a text in `form` as a number or in Unix time, or None."""
    if kind == DATE:
        return partial(_date, form)
    if form == FLAG:
        return lambda text: FLAGS.get(text.lower())
    return partial(_number, *parts_of(form))


def parts_of(form: str) -> tuple[str, str, str]:
    """Return the unit before a number of this form, its decimal mark, and the unit after it."""
    found = re.fullmatch("(.*)0([.,])0(.*)", form)
    return (found[1], found[2], found[3]) if found else ("", ".", "")


def _number(before: str, mark: str, after: str, text: str) -> float | None:
    text = text.replace("\u2212", "-")
    if not text.endswith(after):  # Beside "3k" or "2 kg", a bare number may have any unit.
        return None
    if before or after:
        text = text.removesuffix(after).replace(before, "", 1).replace("- ", "-").strip()
    if NUMBERS[mark].fullmatch(text):
        return float(GROUP_MARK[mark].sub("", text).replace(",", "."))
    return float(text) if text.lower().lstrip("+-") in ("inf", "infinity") else None


def seconds(moment: datetime) -> float:
    """Return a Unix time. A moment without a zone is taken to be in UTC."""
    return (moment - (_EPOCH_IN_UTC if moment.tzinfo else _EPOCH)).total_seconds()


def _date(form: str, text: str) -> float | None:
    if text[4:5] == "-" == text[7:8]:
        with suppress(ValueError):
            return seconds(datetime.fromisoformat(text.removesuffix(" UTC")))
    cut = text.rfind(" ", 0, colon) if (colon := text.find(":")) > 0 else len(text)
    day = _day(form, text[:cut])
    time = _time(text[cut:])
    return None if day is None or time is None else day + time


@lru_cache(maxsize=2**15)
def _day(form: str, text: str) -> float | None:
    # Dates with points have the day first in every country.
    if form == "month first" and re.fullmatch(r"\d\d?\.\d\d?\.\d+", text):
        return None
    parts = re.split(r"[-/., ]+", text.rstrip(", "), maxsplit=3)
    for pattern in _DAYS[form] + _ANY_ORDER if len(parts) == 3 else ():
        with suppress(ValueError):
            return seconds(datetime.strptime(" ".join(parts), pattern))
    return None


@lru_cache(maxsize=2**17)
def _time(text: str) -> float | None:
    if (found := _TIME.fullmatch(text)) is None:
        return None if text else 0.0
    hour, minute, second = (int(part or 0) for part in found.group(1, 2, 3))
    if found[4]:
        hour = hour % 12 + 12 * (found[4].lower() == "pm")
    return 3600.0 * hour + 60 * minute + second
