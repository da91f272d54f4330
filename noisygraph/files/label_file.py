"""Reading what one source or several say of each id: a class, a flag or a score."""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from noisygraph.data.classes import class_key, match_answers, merge_spellings
from noisygraph.data.names import examples, is_usual, plain, usual
from noisygraph.data.spelling import BARE_NUMBER, FLAGS, GAPS
from noisygraph.data.votes import rejections, voted_on
from noisygraph.files.cells import log
from noisygraph.files.header import Column, Key, listed
from noisygraph.files.table_file import TableFile, read_table
from noisygraph.files.writing import unescape, written_here
from noisygraph.storage.replacing import PathLike

_UNLABELLED = GAPS | {"-1", "unlabelled", "unlabeled", "abstain"}
_MAY_BE_CLASSES = ("na", "none")  # North America, or a level of risk
_FLAGS = FLAGS | {"y": 1.0, "n": 0.0}
_PRINTED_LIST = re.compile(r"""(?s)[\[{]\s*(['"]|\d+[, ]).*[\]}]""")
_REVIEWS = "answer", "assignmentstatus"  # where Prodigy and Mechanical Turk judge a row's label
_SEVERAL = "give each answer a row, or give --classes (in Python, classes=) to leave several out"
_FEW_CLASSES = 10  # So few values could be classes even if each is given once.


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Distinct `ids`, and in `values` the commonest class of each as text, or None.

    With several sources, `votes` has the columns "id", "source" and "label". `groups` has each
    id's batch. `columns` holds the position in `file` of each role, and `rows` each id's row.
    """

    path: Path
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
    id: Key = None,
    label: Key = None,
    source: Column = None,
    group: Column = None,
    classes: Sequence[str] | None = None,
    unlabelled: Collection[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    separator: str | None = None,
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
        column for each source, and `id` a list of its parts. "none" ignores sources or groups.
    classes : sequence of str, optional
        All the classes. A cell is then an answer, such as a model's, and gives the one class that
        it names. An answer that names none or several is no label.
    unlabelled : collection of str, optional
        What stands for no label, beside an empty cell and -1. The default is N/A, NULL, unknown
        and their like.
    header, encoding, sheet, separator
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
    chosen = listed(label)
    is_one = len(chosen) == 1 and not re.fullmatch(r"\d+-\w+", str(chosen[0]))
    roles = {"id": id, "label": label if is_one else None, "label-source": source, "group": group}
    table = read_table(path, "labels", roles, header, encoding, sheet, separator, nodes)
    columns, positions = _choose_columns(table, chosen)
    table.refuse_mixed(columns.values())
    ids, (rows,) = table.ids(columns["id"])
    if written_here(table.names):
        ids = np.array(list(map(unescape, ids)), object)
    names, codes = _read_classes(table, positions, classes, unlabelled)
    codes[:, _rejected_rows(table, columns, bool(chosen))] = -1
    which, row = np.nonzero(codes >= 0)
    given = codes[which, row]
    if len(given) == 0:
        raise table.ask(f"there are no labels in {table.names[positions[0]]!r}", "label")
    if not chosen and classes is None:
        _check_classes(table, positions, names, len(given))

    sources = np.array(table.names, object)[positions][which] if len(positions) > 1 else None
    if "source" in columns:
        voters, (voter,) = merge_spellings(*table.distinct(columns["source"]), path)
        sources = np.append(voters, "unnamed")[voter[row]]
    votes = groups = None
    if sources is not None:
        votes = {"id": ids[rows[row]], "source": sources, "label": names[given]}
    if "group" in columns:
        texts, (batches,) = table.distinct(columns["group"])
        texts = np.array([None if x.lower() in GAPS else x for x in texts] + [None], object)
        groups = texts[_commonest(rows[batches >= 0], batches[batches >= 0], len(ids))[0]]
    winners, disputed = _commonest(rows[row], given, len(ids))
    if votes is None and disputed.any():
        log.warning(
            f"{path}: ids with conflicting labels: {disputed.sum():,} "
            f"({examples(ids[disputed])}); each gets its commonest label, or none on a tie"
        )
    table.log_columns(columns)
    given_by = "" if votes is None else f" from {len(set(votes['source'])):,} sources"
    log.info(f"{path}: {len(given):,} labels{given_by}, with {len(names):,} distinct values")
    values = np.append(names, np.array([None]))[winners]
    first_rows = np.unique(rows, return_index=True)[1]
    return NodeLabels(table.path, ids, values, votes, groups, table, columns, first_rows)


def read_ids(path: PathLike, *, encoding: str = "utf-8", nodes: Container[str] = ()) -> list[str]:
    """Read a file with an id on each line, or the ids of a table, in their order and once each."""
    table = read_table(path, "ids", {"id": None}, encoding=encoding, nodes=nodes)
    ids, (rows,) = table.ids(table.find_ids())
    undo = unescape if written_here(table.names) else str
    return [undo(node) for node in dict.fromkeys(ids[rows])]


def find_class(text: str, classes: dict[str, str], place: str) -> str:
    """Return the class that `text`, written at `place`, is a spelling of."""
    if class_key(text) not in classes:
        known = examples(sorted(classes.values()), 8)
        raise ValueError(f"{place}: {text!r} is not a class in the label file, which has {known}")
    return classes[class_key(text)]


def as_number(text: str) -> float | None:
    """Return the value of a flag or a number, and None for any other text."""
    key = class_key(text)
    return float(key.replace(",", ".")) if BARE_NUMBER.fullmatch(key) else _FLAGS.get(key)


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
    positions = table.positions(chosen)
    if not chosen and (found := table.find("label")) is not None:
        # Among the labels of several sources, "group" is the batch, and "answer" is one of them.
        name = [table.names[found]]
        others = table.spare([found])[1:]
        is_batch = usual(name, "group") and _are_sources(table, others)
        is_one = usual(name, "answer") and _are_sources(table, [found, *others])
        positions = [] if is_batch or is_one else [found]
    columns = {"group": table.find("group", positions)}
    key = columns["id"] = _find_items(table, [*positions, columns["group"]])
    if key in positions:
        raise ValueError(f"{table.path}: {table.names[key]!r} cannot be both id and label")
    is_repeated = table.repeats(key)
    # With a row for each id, a column "model" or "source" may well mean something else.
    if len(positions) < 2 and (table.roles["label-source"] or is_repeated):
        columns["source"] = table.find("label-source", [*positions, key])
    if not positions:
        positions = table.spare(columns.values())
        has_only_ids = table.width == len(table.parts or [key])
        may_be_classes = is_repeated and not is_usual(table.names[key])
        if not positions and (may_be_classes or not has_only_ids):
            raise table.ask("it needs a column each for the id and the label", "label")
        is_long = columns.get("source") is not None
        if len(positions) > 1 and (is_long or not _are_sources(table, positions)):
            doubt = "cannot tell which column is the label (several may be, one for each source)"
            raise table.ask(doubt, "label")
    roles = ["label"] if len(positions) == 1 else [f"label {n + 1}" for n in range(len(positions))]
    used = {"id": key} | dict(zip(roles, positions, strict=True))
    return used | {role: k for role, k in columns.items() if k is not None}, positions


def _find_items(table: TableFile, taken: list[int | None]) -> int:
    """Return the column of ids. Where each row is a vote, a column "id" may number the votes."""
    if table.roles["label-source"] is None:
        # A first column "performer" or "model" that never repeats holds the ids.
        found = usual(table.names, "label-source")
        sources = [k for k in found if k not in taken and (k or table.repeats(k))]
    else:
        sources = [k for k in [table.find("label-source")] if k is not None]
    items = []
    if len(sources) == 1 and table.roles["id"] is None:
        names = ["" if k in taken else name for k, name in enumerate(table.names)]
        items = voted_on(names, sources[0], lambda k: table.distinct(k)[1][0])
    if len(items) > 1:
        raise table.ask(f"its rows may be votes on {examples(names[k] for k in items)}", "id")
    return items[0] if items else table.find_ids([*taken, *sources])


def _read_classes(
    table: TableFile,
    positions: list[int],
    classes: Sequence[str] | None,
    unlabelled: Collection[str] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and a row of codes for each column of labels, with -1 for none."""
    if not positions:
        return np.array(["1"], object), np.zeros((1, len(table)), int)
    texts, codes = table.distinct(*positions)
    if written_here(table.names):
        texts = np.array(list(map(unescape, texts)), object)
    if classes is not None:
        names = np.array(list(map(str, listed(classes))), object)
        found, fault = match_answers(texts, list(names)), "names no class or several"
    else:
        table.refuse_lists(positions, _SEVERAL)
        blank = _unlabelled_keys(table.path, texts, unlabelled)
        found = np.where([class_key(x) in blank for x in texts], -1, np.arange(len(texts)))
        names, fault = texts, "means unlabelled"
        _check_answers(table, positions, texts[found >= 0], unlabelled is None)
    if n_lost := np.count_nonzero(np.append(found < 0, False)[codes]):
        log.warning(f"{table.path}: {examples(texts[found < 0])} {fault} ({n_lost:,})")
    return merge_spellings(names, np.append(found, -1)[codes], table.path)


def _check_answers(table: TableFile, positions: list[int], texts: np.ndarray, ask: bool) -> None:
    """Refuse cells that would become classes of their own, though they are none."""
    keys = set(map(class_key, texts))
    place = f"{table.path}: {table.names[positions[0]]!r} has"
    for text in texts:
        parts = [class_key(part.strip(" []'\"")) for part in re.split("[,;|]", text)]
        are_several = len(parts) > 1 and keys.issuperset(parts) and as_number(text) is None
        if are_several or _PRINTED_LIST.fullmatch(text):
            raise ValueError(f"{place} the list {examples([text])}; {_SEVERAL}")
    if ask and all(re.fullmatch(r"-?\d+", key) for key in keys) and min(keys, default="0") < "0":
        raise ValueError(
            f"{place} {min(keys)}, but numbered classes count from 0, and -1 means unlabelled; if "
            f"this does too, give --unlabelled={min(keys)}, or else --classes"
        )


def _rejected_rows(table: TableFile, columns: dict[str, int], is_chosen: bool) -> np.ndarray:
    """Mark the rows whose label a person turned down in the tool that wrote the file."""
    rejected = np.zeros(len(table), bool)
    for k in table.spare(columns.values()):
        name, cells = table.names[k], table.text(k)
        if not (words := rejections(map(str, cells.unique()))):
            continue
        says_no = np.isin(np.asarray(cells), words)
        if plain(name) in _REVIEWS:
            log.warning(f"{table.path}: labels that {name!r} rejects: {says_no.sum():,}")
            rejected |= says_no
        elif not is_chosen:
            remedy = "delete those rows, or name the column of labels to keep them"
            raise table.ask(f"{name!r} may reject some labels; {remedy}", "label")
    return rejected


def _are_sources(table: TableFile, positions: list[int]) -> bool:
    """Tell whether named columns draw on the same classes, and agree more often than by chance."""
    if not table.is_named or len(positions) < 2:
        return False
    texts, codes = table.distinct(*positions)
    is_blank = np.array([class_key(text) in _UNLABELLED for text in texts] + [True])
    classes, codes = merge_spellings(texts, np.where(is_blank[codes], -1, codes))
    numbers = np.array([*map(as_number, classes), 0], float)
    if np.allclose(numbers[codes].sum(axis=0), 1, atol=0.02):
        raise ValueError(f"{table.path} has rows that add up to 1; give it with --probabilities")
    uses = np.array([np.bincount(c + 1, minlength=len(classes) + 1)[1:] > 0 for c in codes])
    n_own = uses[:, uses.sum(axis=0) == 1].sum(axis=1)
    abstains = (codes < 0).any(axis=1)  # A rule may be alone with its class.
    if (n_own > np.maximum(uses.sum(axis=1) / 2, abstains)).any():
        return False

    def agreement(shift: int) -> float:
        """Compare each column with the next, which is moved down by `shift` rows."""
        first = codes[:-1]
        second = np.roll(codes[1:], shift, axis=1)
        both = (first >= 0) & (second >= 0)
        return float(np.mean(first[both] == second[both])) if both.sum() >= 30 else float(not shift)

    return agreement(0) >= min(agreement(len(table) // 2) + 0.1, 1)


def _unlabelled_keys(path: Path, texts: np.ndarray, given: Collection[str] | None) -> set[str]:
    """Return the `class_key` of all that means no label. Ask about what could also be a class."""
    if given is not None:
        return {"-1", *map(class_key, [given] if isinstance(given, str) else given)}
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
    if not are_scores and n < least_per_class * len(classes):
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
