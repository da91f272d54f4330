"""Reading what one source or several say of each id: a class, a flag or a score."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from noisygraph.files.cells import log
from noisygraph.files.header import GAPS, Column, is_usual, usual
from noisygraph.files.table_file import TableFile, examples, read_table
from noisygraph.files.writing import unescape, written_here
from noisygraph.storage.archive import PathLike

_UNLABELLED = GAPS | {"-1", "unlabelled", "unlabeled", "abstain"}
_MAY_BE_CLASSES = ("na", "none")  # North America, or a level of risk
_FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_MEASURES = re.compile(r"(?i)(\b|_)(age|price|cost|amount|count|score|income|size|value)(\b|_)")
_FEW_CLASSES = 10  # So few values could be classes even if each is given once.


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Distinct `ids`, and in `values` the commonest class of each as text, or None.

    With several sources, `votes` has the columns "id", "source" and "label". `groups` has each
    id's batch. `columns` holds the position in `file` of each role, and `rows` each id's row.
    """

    ids: np.ndarray
    values: np.ndarray
    votes: dict[str, np.ndarray] | None
    groups: np.ndarray | None
    file: TableFile
    columns: dict[str, int]
    rows: np.ndarray


def read_labels(
    path: PathLike,
    *,
    id: Column = None,
    label: Column | Sequence[str | int] = None,
    source: Column = None,
    group: Column = None,
    unlabelled: Collection[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    nodes: Container[str] = (),
) -> NodeLabels:
    """Read a table of ids and classes. `read_data` joins the result to a graph.

    Several sources have a column each, or a row for each label with a column that names them.
    A bare list of ids gives each of them the class "1". Classes that differ only in case or
    spacing are one class, with its commonest spelling.

    Parameters
    ----------
    id, label, source, group : str or int, optional
        A column's name, its number counted from 1, or "last". `label` may be a list, with a
        column for each source. "none" ignores a column of sources or groups.
    unlabelled : collection of str, optional
        What stands for no label, beside an empty cell and -1. The default is N/A, NULL, unknown
        and their like.
    header, encoding, sheet
        As in `read_graph`.
    nodes : set of str, optional
        The graph's ids, which help to find the header and the column of ids.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "labels.csv"
    >>> _ = path.write_text("id,category\\na,Shoes\\nb,\\n")
    >>> read_labels(path).values.tolist()
    ['Shoes', None]
    """
    chosen = [] if label is None else [label] if isinstance(label, str | int) else list(label)
    one = chosen[0] if len(chosen) == 1 and not re.fullmatch(r"\d+-\w+", str(chosen[0])) else None
    roles = {"id": id, "label": one, "label-source": source, "group": group}
    table = read_table(
        path, "labels", roles, header=header, encoding=encoding, sheet=sheet, nodes=nodes
    )
    columns, positions = _choose_columns(table, chosen)
    ids, (rows,) = table.ids(columns["id"])
    if positions:
        texts, codes = table.distinct(*positions)
    else:
        texts, codes = np.array(["1"], object), np.zeros((1, len(table)), int)
    if written_here(table.names):
        ids, texts = (np.array([unescape(text) for text in part], object) for part in (ids, texts))
    blank = _unlabelled_keys(table.path, texts, unlabelled)
    classes, codes = merge_spellings(texts, codes, blank, path)
    which, row = np.nonzero(codes >= 0)
    said = codes[which, row]
    if len(said) == 0:
        raise table.ask(f"there are no labels in {table.names[positions[0]]!r}", "label")
    if not chosen:
        _check_classes(table, positions, classes, len(said))

    votes = groups = None
    if len(positions) > 1 or "source" in columns:
        sources = np.array(table.names, object)[positions][which]
        if "source" in columns:
            names, (named,) = merge_spellings(*table.distinct(columns["source"]), (), path)
            sources = np.append(names, "unnamed")[named[row]]
        votes = {"id": ids[rows[row]], "source": sources, "label": classes[said]}
    if "group" in columns:
        names, (batches,) = table.distinct(columns["group"])
        names = np.array([None if n.lower() in GAPS else n for n in names] + [None], object)
        groups = names[_commonest(rows[batches >= 0], batches[batches >= 0], len(ids))[0]]
    winners, disputed = _commonest(rows[row], said, len(ids))
    if votes is None and disputed.any():
        log.warning(
            f"{path}: ids with conflicting labels: {disputed.sum():,} "
            f"({examples(ids[disputed])}); each gets its commonest label, or none on a tie"
        )
    table.log_columns(columns)
    given_by = "" if votes is None else f" from {len(set(votes['source'])):,} sources"
    log.info(f"{path}: {len(said):,} labels{given_by}, with {len(classes):,} distinct values")
    values = np.append(classes, np.array([None]))[winners]
    return NodeLabels(ids, values, votes, groups, table, columns, np.unique(rows, True)[1])


def read_ids(path: PathLike, *, encoding: str = "utf-8", nodes: Container[str] = ()) -> list[str]:
    """Read a file with an id on each line, or the ids of a table, in their order and once each."""
    table = read_table(path, "ids", {"id": None}, encoding=encoding, nodes=nodes)
    ids, (rows,) = table.ids(table.find_ids())
    undo = unescape if written_here(table.names) else str
    return [undo(node) for node in dict.fromkeys(ids[rows])]


def class_key(text: str) -> str:
    """Return what all spellings of a class share, such as 3 and 3.0, or "Shoes" and "shoes."."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+(e\+00)?$|(?<=\w)\.$", r"\1", key)


def classes_by_key(labels: Iterable[str | None]) -> dict[str, str]:
    return {class_key(label): label for label in set(labels) if label is not None}


def find_class(text: str, classes: dict[str, str], place: str) -> str:
    """Return the class that `text`, written at `place`, is a spelling of."""
    if class_key(text) not in classes:
        known = examples(sorted(classes.values()), 8)
        raise ValueError(f"{place}: {text!r} is not a class in the label file, which has {known}")
    return classes[class_key(text)]


def merge_spellings(
    texts: np.ndarray, codes: np.ndarray, blank: Iterable[str], path: PathLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give `texts` of one `class_key` one code, and `blank` ones -1. With a `path`, log that."""
    counts = np.bincount(codes.ravel() + 1, minlength=len(texts) + 1)[1:]
    spellings = defaultdict(list)
    for k in np.argsort(-counts, kind="stable"):
        spellings[class_key(texts[k])].append(k)
    if (dropped := [k for key in sorted(blank) for k in spellings.pop(key, [])]) and path:
        log.warning(
            f"{path}: {examples(texts[dropped])} means unlabelled ({counts[dropped].sum():,})"
        )
    if path and (merged := [" = ".join(texts[ks]) for ks in spellings.values() if len(ks) > 1]):
        log.warning(f"{path}: spellings that are read as one: {examples(merged)}")
    class_of = np.full(len(texts) + 1, -1, np.int32)
    for code, ks in enumerate(spellings.values()):
        class_of[ks] = code
    return texts[[ks[0] for ks in spellings.values()]], class_of[codes]


def as_number(text: str) -> float | None:
    """Return the value of a flag or a number, and None for any other text."""
    key = class_key(text)
    return float(key.replace(",", ".")) if _NUMBER.fullmatch(key) else _FLAGS.get(key)


def as_scores(labels: np.ndarray, path: PathLike) -> np.ndarray:
    """Turn per-node flags or scores into numbers, with NaN for none. Classes stay as they are."""
    values = {text: as_number(text) for text in set(labels) - {None}}
    numbers = {text: value for text, value in values.items() if value is not None}
    odd = sorted(text for text in values if not 0 <= numbers.get(text, -1) <= 1)
    if not odd:
        return np.array([numbers.get(text, np.nan) for text in labels])
    if any(not number.is_integer() for number in numbers.values()):
        raise ValueError(f"{path} has scores, which go from 0 to 1, but also {examples(odd)}")
    return labels


def _choose_columns(table: TableFile, chosen: list[str | int]) -> tuple[dict[str, int], list[int]]:
    """Return the column of each role, and the columns of labels."""
    width, positions = len(table.names), table.positions(chosen)
    if not chosen and (found := table.find("label")) is not None:
        # A column "group" holds the classes, unless it stands beside the labels of several sources.
        others = [k for k in range(table.has_index, width) if k != found][1:]
        is_batch = usual([table.names[found]], "group") and _are_sources(table, others)
        positions = [] if is_batch else [found]
    columns = {"group": table.find("group", positions)}
    sources = [k for k in usual(table.names, "label-source") if k not in positions]
    key = columns["id"] = table.find_ids([*positions, columns["group"], *sources])
    if key in positions:
        raise ValueError(f"{table.path}: {table.names[key]!r} cannot be both id and label")
    is_repeated = len(table.distinct(key)[0]) < len(table)
    # With a row for each id, a column "model" or "source" may well mean something else.
    if len(positions) < 2 and (table.roles["label-source"] or is_repeated):
        columns["source"] = table.find("label-source", [*positions, key])
    spare = [k for k in range(table.has_index, width) if k not in columns.values()]
    if not positions:
        positions = spare
        if not spare and (width > 1 or (is_repeated and not is_usual(table.names[key]))):
            raise table.ask("it needs a column each for the id and the label", "label")
        if len(spare) > 1 and (columns.get("source") is not None or not _are_sources(table, spare)):
            doubt = "cannot tell which column is the label (several may be, one for each source)"
            raise table.ask(doubt, "label")
    roles = ["label"] if len(positions) == 1 else [f"label {n + 1}" for n in range(len(positions))]
    used = {"id": key} | dict(zip(roles, positions, strict=True))
    return used | {role: k for role, k in columns.items() if k is not None}, positions


def _are_sources(table: TableFile, positions: list[int]) -> bool:
    """Tell whether named columns draw on the same classes, and agree more often than by chance."""
    if not table.is_named or len(positions) < 2:
        return False
    classes, codes = merge_spellings(*table.distinct(*positions), _UNLABELLED)
    numbers = np.array([*map(as_number, classes), 0], float)
    if np.allclose(numbers[codes].sum(axis=0), 1, atol=0.02):
        raise ValueError(f"{table.path} has rows that add up to 1; give it with --probabilities")
    uses = np.array([np.bincount(c + 1, minlength=len(classes) + 1)[1:] > 0 for c in codes])
    n_own = (uses & (uses.sum(axis=0) == 1)).sum(axis=1)  # A rule may be alone with its class.
    if (n_own > np.maximum(uses.sum(axis=1) / 2, (codes < 0).any(axis=1))).any():
        return False

    def agreement(shift: int) -> float:
        """Compare each column with the next, which is moved down by `shift` rows."""
        first, second = codes[:-1], np.roll(codes[1:], shift, axis=1)
        both = (first >= 0) & (second >= 0)
        return float(np.mean(first[both] == second[both])) if both.sum() >= 30 else float(not shift)

    return agreement(0) >= min(agreement(len(table) // 2) + 0.1, 1)


def _unlabelled_keys(path: Path, texts: np.ndarray, said: Collection[str] | None) -> set[str]:
    """Return the `class_key` of all that means no label. Ask about what could also be a class."""
    if said is not None:
        return {"-1", *map(class_key, [said] if isinstance(said, str) else said)}
    keys = set(map(class_key, texts))
    if keys in ({"-1", "1"}, {"-1", "+1"}):
        raise ValueError(
            f"{path} has the labels -1 and 1, but -1 means unlabelled; write two classes as 0 and "
            "1 or, if 1 marks the known positives, give --unlabelled=-1"
        )
    for word in keys.intersection(_MAY_BE_CLASSES):
        if any(as_number(key) is None for key in keys - _UNLABELLED):
            raise ValueError(
                f"{path} has the label {word.upper()}, which may be a class or mean no label; give "
                f'--unlabelled {word.upper()}, or --unlabelled "" if it is a class'
            )
    return _UNLABELLED


def _check_classes(table: TableFile, positions: list[int], classes: np.ndarray, n: int) -> None:
    """Refuse names and measurements in a column that the user did not choose. Scores may stay."""
    are_titles = len(table.names) > 2 and 4 < n == len(classes)
    if len(classes) <= _FEW_CLASSES and not are_titles:
        return
    numbers = np.array([as_number(text) for text in classes], float)
    are_scores = ((numbers >= 0) & (numbers <= 1)).mean() > 0.5
    # Codes such as 3.1 and 3.2 are classes too, but there are few of them for their labels.
    least_per_class = 10 if (numbers % 1 > 0).mean() > 0.5 else 2
    is_measured = _MEASURES.search(table.names[positions[0]]) and not np.isnan(numbers).any()
    if not are_scores and (is_measured or n < least_per_class * len(classes)):
        doubt = (
            f"{table.names[positions[0]]!r} has {len(classes):,} distinct values among {n:,} "
            f"({examples(classes)}), so it holds names or measurements rather than classes"
        )
        raise table.ask(doubt, "label")


def _commonest(rows: np.ndarray, codes: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's commonest code, or -1 on a tie, and a mask of the rows that had several."""
    shape = n_rows, codes.max(initial=0) + 1
    counts = sp.csr_array((np.ones(len(rows), int), (rows, codes)), shape).tocoo()
    best = counts.data == counts.max(axis=1).toarray()[counts.row]
    winners = np.full(n_rows, -1)
    winners[counts.row[best]] = counts.col[best]
    winners[np.bincount(counts.row[best], minlength=n_rows) > 1] = -1
    return winners, np.bincount(counts.row, minlength=n_rows) > 1
