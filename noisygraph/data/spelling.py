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
from typing import Any

import numpy as np

NUMBER, DATE = "number", "date"
PLAIN = {NUMBER: "0.0", DATE: "ISO"}
FLAG = "yes/no"

_SPREADSHEET_ERRORS = "#n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc!"
GAPS = {"", *rf"na n/a nan nat none null <na> \n ? - unknown missing {_SPREADSHEET_ERRORS}".split()}
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

# A number by its decimal mark. The other mark, a space or an apostrophe may part thousands.
_GROUP_MARKS = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}
NUMBERS = {
    m: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{m}]\d*)?|[{m}]\d+)([eE][-+]?\d+)?"
    )
    for m, group in _GROUP_MARKS.items()
}
_BARE = {mark: str.maketrans(mark, ".", group) for mark, group in _GROUP_MARKS.items()}
_WITH_UNIT = re.compile(r"-?([$€£¥₹]?) ?-?\d(?:[\d.,]|\s\d)*\s?([^\d\s.,]{0,5})")
CODE = r"^\s*0\d+\s*$"  # Zeros in front mark a code, such as a postcode, and not a quantity.

_DAY_AND_TIME = re.compile(r"(.*?\d)(?:,? +(\d\d?):(\d\d)(?::(\d\d))?\s?([ap]m)?)?", re.IGNORECASE)
_ANY_ORDER = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
_DAYS = {"ISO": (), "day first": ("%d %m %Y",), "month first": ("%m %d %Y",)}

_SAMPLE = 200  # distinct values, of which some must fit a form before it is tried on all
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
    sample = [texts[k] for k in np.flatnonzero(filled)[:: 1 + filled.sum() // _SAMPLE].tolist()]
    readings = []
    for kind, form in _forms(sample, decimal):
        read = reader(kind, form)
        if 4 * sum(read(text) is not None for text in sample) >= len(sample):
            values = read_all(kind, form, texts)
            readings.append((counts[filled & (values != values)].sum(), kind, form, values))
    if not readings:
        return None
    n_stray, kind, form, values = min(readings, key=lambda reading: reading[0])
    n_read, unread = counts[filled].sum() - n_stray, values != values
    if kind == NUMBER and any(map(re.compile(CODE).match, texts)):
        return None
    if n_stray and (form == FLAG or n_stray >= n_read or _unit(form) != ("", "")):
        return None
    if n_stray > max(1, _STRAY_SHARE * n_read):
        _log.warning(f"{name} has words among its {kind}s, so it is read as words")
        return None
    if n_stray:
        raise UnclearCell(texts[int(np.argmax(filled & unread))], f"the others are {kind}s")
    for others in (x[3] for x in readings if x[:2] == (0, kind)):
        differs = [texts[k] for k in np.flatnonzero(~unread & (values != others)).tolist()]
        if differs and kind == DATE:
            raise UnclearCell(
                differs[0], "the day or the month could come first, unlike 2024-01-31"
            )
        if differs and "," in differs[0]:  # A point is a decimal mark unless something says no.
            raise UnclearCell(differs[0], "its mark could part thousands or decimals")
    return kind, form, values


def _forms(sample: list[str], decimal: str | None) -> list[tuple[str, str]]:
    """Return the forms that are worth trying. The first wins among equals."""
    found = _WITH_UNIT.fullmatch(sample[0]) if sample else None
    units = dict.fromkeys([("", ""), found.groups() if found else ("", "")])
    forms = [f"{before}0{mark}0{after}" for before, after in units for mark in decimal or ".,"]
    return [(NUMBER, form) for form in [*forms, FLAG]] + [(DATE, form) for form in _DAYS]


def read_all(kind: str, form: str, texts: Sequence[str]) -> np.ndarray:
    """Return floats or times, with NaN or NaT for what is not written in `form`."""
    dtype = "float64" if kind == NUMBER else "datetime64[us]"
    return np.array(list(map(reader(kind, form), texts)), dtype)


def reader(kind: str, form: str) -> Callable[[str], Any]:
    """Return the function that gives the value of a text in `form`, or None."""
    if kind == DATE:
        return partial(_date, form)
    if form == FLAG:
        return lambda text: FLAGS.get(text.lower())
    return partial(_number, "," if "0,0" in form else ".", *_unit(form))


def _unit(form: str) -> tuple[str, str]:
    parts = re.split("0[.,]0", form)
    return (parts[0], parts[1]) if len(parts) == 2 else ("", "")


def _number(mark: str, before: str, after: str, text: str) -> float | None:
    text = text.replace("\u2212", "-")
    if before or after:
        text = "".join(text.removesuffix(after).replace(before, "", 1).split())
    if NUMBERS[mark].fullmatch(text):
        return float(text.translate(_BARE[mark]))
    return float(text) if text.lower().lstrip("+-") in ("inf", "infinity") else None


def _date(form: str, text: str) -> datetime | None:
    with suppress(ValueError):
        if text[4:5] == text[7:8] == "-":
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    found = _DAY_AND_TIME.fullmatch(text) if len(text) < 40 else None
    if found is None or (day := _day(form, found[1])) is None:
        return None
    hour, minute, second = (int(part or 0) for part in found.group(2, 3, 4))
    if found[5]:
        hour = hour % 12 + 12 * (found[5].lower() == "pm")
    with suppress(ValueError):
        return day.replace(hour=hour, minute=minute, second=second)
    return None


@lru_cache(maxsize=2**15)
def _day(form: str, text: str) -> datetime | None:
    # Dates with points have the day first in every country.
    if form == "month first" and re.fullmatch(r"\d\d?\.\d\d?\.\d+", text):
        return None
    parts = re.split(r"[-/., ]+", text)
    for pattern in _DAYS[form] + _ANY_ORDER if len(parts) == 3 else ():
        with suppress(ValueError):
            return datetime.strptime(" ".join(parts), pattern)
    return None
