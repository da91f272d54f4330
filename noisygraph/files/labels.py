"""Reading a class, a flag or a score for each id."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noisygraph.files.columns import Column, examples
from noisygraph.files.table import log, open_table
from noisygraph.files.writing import unescape, written_here
from noisygraph.storage.archive import PathLike

_UNLABELLED = ("n/a", "#n/a", "nan", "null", "<na>", "\\n", "?", "-")
_FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Distinct `ids`, and in `values` the class of each as text, or None.

    `columns` and `positions` are the names and places, in the file at `path`, of the two columns.
    """

    ids: np.ndarray
    values: np.ndarray
    path: Path
    columns: tuple[str, str]
    positions: tuple[int, int]


def read_labels(
    path: PathLike,
    *,
    id: Column = None,
    label: Column = None,
    unlabelled: Collection[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    nodes: Container[str] = (),
) -> NodeLabels:
    """Read a table of ids and classes. `read_data` joins the result to a graph.

    Classes that differ only in case or spacing are one class, with its commonest spelling. An id
    with several labels gets the commonest, and none if there is a tie. Both are logged.

    Parameters
    ----------
    id, label : str or int, optional
        A column's name, its number counted from 1, or "last".
    unlabelled : collection of str, optional
        What stands for no label, beside an empty cell and -1. The default is N/A, NaN, NULL and
        their like.
    nodes : set of str, optional
        The graph's ids, which show that a first row is data and not a header.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "labels.csv"
    >>> _ = path.write_text("id,category\\na,Shoes\\nb,\\n")
    >>> read_labels(path).values.tolist()
    ['Shoes', None]
    """
    path = Path(path)
    with open_table(path, "labels", {"id": id, "label": label}, header, encoding, nodes) as table:
        key, column = table.pair("id", "label")
        ids, (rows,) = table.ids(key)
        texts, (codes,) = table.texts(column)
    if written_here(table.names):
        ids, texts = (np.array([unescape(text) for text in part], object) for part in (ids, texts))
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    classes, class_of = _classes(path, dict(zip(texts, counts.tolist(), strict=True)), unlabelled)
    votes = _majority(path, ids, rows, np.append(class_of, -1)[codes])
    names = table.names[key], table.names[column]
    n_labels, n_classes = np.count_nonzero(votes >= 0), len(np.unique(votes[votes >= 0]))
    if n_labels == 0:
        raise ValueError(f"{path} has no labels in {names[1]!r}; {table.describe()}")
    log.info(
        f"{path}: id {names[0]!r}, label {names[1]!r}; {n_labels:,} labels with "
        f"{n_classes:,} distinct values"
    )
    return NodeLabels(ids, np.array([*classes, None], object)[votes], path, names, (key, column))


def class_key(text: str) -> str:
    """Return what all spellings of a class have in common. Spreadsheets write 3 as 3.0."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", key)


def classes_by_key(labels: np.ndarray) -> dict[str, str]:
    return {class_key(label): label for label in set(labels) - {None}}


def find_class(text: str, classes: dict[str, str], place: str) -> str:
    """Return the class that `text`, written at `place`, is a spelling of."""
    if class_key(text) not in classes:
        known = examples(sorted(classes.values()), 8)
        raise ValueError(f"{place}: {text!r} is not a class in the label file, which has {known}")
    return classes[class_key(text)]


def as_scores(labels: np.ndarray, path: PathLike) -> np.ndarray:
    """Turn per-node flags or scores into numbers, with NaN for none. Classes stay as they are."""
    keys = {text: class_key(text) for text in set(labels) - {None}}
    numbers = {
        text: _FLAGS[key] if key in _FLAGS else float(key.replace(",", "."))
        for text, key in keys.items()
        if key in _FLAGS or _NUMBER.fullmatch(key)
    }
    odd = sorted(text for text in keys if not 0 <= numbers.get(text, -1) <= 1)
    if not odd:
        return np.array([numbers.get(text, np.nan) for text in labels])
    if any(not number.is_integer() for number in numbers.values()):
        raise ValueError(f"{path} has scores, which go from 0 to 1, but also {examples(odd)}")
    return labels


def _classes(
    path: Path, counts: dict[str, int], unlabelled: Collection[str] | None
) -> tuple[list[str], np.ndarray]:
    """Return the classes, and for each text in `counts` its position among them or -1."""
    spellings = defaultdict(list)
    for text in sorted(counts, key=lambda text: -counts[text]):
        spellings[class_key(text)].append(text)
    blank = _blank_keys(path, set(spellings), unlabelled)
    if dropped := [text for key in sorted(blank) for text in spellings.pop(key, [])]:
        n_rows = sum(counts[text] for text in dropped)
        log.warning(f"{path}: {examples(dropped)} means unlabelled; rows with it: {n_rows:,}")
    if merged := [" = ".join(texts) for texts in spellings.values() if len(texts) > 1]:
        log.warning(f"{path}: spellings that are read as one class: {examples(merged)}")
    position = {text: k for k, texts in enumerate(spellings.values()) for text in texts}
    classes = [texts[0] for texts in spellings.values()]
    return classes, np.array([position.get(text, -1) for text in counts], np.int64)


def _blank_keys(path: Path, keys: set[str], unlabelled: Iterable[str] | None) -> set[str]:
    if keys in ({"-1", "1"}, {"-1", "+1"}):
        raise ValueError(
            f"{path} has the labels -1 and 1, but -1 means unlabelled; write the two as 0 and 1"
        )
    if unlabelled is not None:
        words = [unlabelled] if isinstance(unlabelled, str) else unlabelled
        return {"-1", *map(class_key, words)}
    blank = {"-1", "na", *_UNLABELLED}
    if "na" in keys and not all(key in _FLAGS or _NUMBER.fullmatch(key) for key in keys - blank):
        raise ValueError(
            f"{path} has the label NA, which may be a class or mean no label; give "
            '--unlabelled NA, or --unlabelled "" if it is a class'
        )
    return blank


def _majority(path: Path, ids: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each id's commonest code among `codes`, whose ids are `ids[rows]`."""
    rows, codes = rows[codes >= 0], codes[codes >= 0]
    votes = np.full(len(ids), -1)
    votes[rows] = codes
    disputed = np.isin(rows, rows[votes[rows] != codes])
    ballots: dict[int, Counter[int]] = defaultdict(Counter)
    for row, code in zip(rows[disputed].tolist(), codes[disputed].tolist(), strict=True):
        ballots[row][code] += 1
    for row, ballot in ballots.items():
        (winner, most), (_, second) = ballot.most_common(2)
        votes[row] = winner if most > second else -1
    if ballots:
        log.warning(
            f"{path}: ids with conflicting labels: {len(ballots):,} "
            f"({examples(ids[sorted(ballots)])}); each gets its commonest label, or none on a tie"
        )
    return votes
