"""Classes as people and models write them: in several spellings, or inside a longer answer."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from noisygraph.data.names import examples

_LETTER = r"[^\W_\u3040-\u9fff]"  # Chinese and Japanese put no space before a word.
_DENIAL = r"(?:\b(?:no[nrt]?|cannot|never|neither)|n['\u2019]t) (?:be )?(?:an? |the )?"
_JOINT = re.compile(r"(?<=\w)[-_](?=\w)")

_log = logging.getLogger("noisygraph")


def class_key(text: str) -> str:
    """Return what all spellings of a class share, such as 3 and 3.0, or "Shoes" and "shoes."."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+(e\+00)?$|(?<=\w)\.$", r"\1", key)


def classes_by_key(labels: Iterable[str | None]) -> dict[str, str]:
    return {class_key(label): label for label in set(labels) if label is not None}


def respell(names: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return `names`, with the spelling of `classes` for those that are among them."""
    if names.dtype != object or classes.dtype != object:
        return names
    known = classes_by_key([*names]) | classes_by_key(classes)
    return np.array([name if name in classes else known[class_key(name)] for name in names], object)


def merge_spellings(
    texts: np.ndarray, codes: np.ndarray, place: object = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give the `texts` of one `class_key` one code, under their commonest spelling.

    Texts that no code uses are left out, and the code -1 stays. With a `place`, merges are logged.
    """
    counts = np.bincount(codes.ravel() + 1, minlength=len(texts) + 1)[1:]
    spellings = defaultdict(list)
    for k in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        spellings[class_key(texts[k])].append(k)
    if place and (merged := [" = ".join(texts[ks]) for ks in spellings.values() if len(ks) > 1]):
        _log.warning(f"{place}: spellings that are read as one: {examples(merged)}")
    groups = sorted(spellings.values())
    class_of = np.full(len(texts) + 1, -1)
    for code, ks in enumerate(groups):
        class_of[ks] = code
    return texts[[ks[0] for ks in groups]], class_of[codes]


def match_answers(answers: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Return the position of the one class that each answer names, or -1.

    >>> match_answers(["Label: green tea", "Not tea", "Tea or toys"], ["Tea", "Green tea", "Toys"])
    array([ 1, -1, -1])
    """

    def words(text: str) -> str:
        return _JOINT.sub(" ", class_key(text))

    codes = {words(name): code for code, name in enumerate(classes)}
    if len(codes) < len(classes) or "" in codes or not codes:
        raise ValueError(f"classes must name each class once, and has {examples(classes, 8)}")
    names = "|".join(map(re.escape, sorted(codes, key=len, reverse=True)))
    start = rf"(?<!{_LETTER})(?<!\d[.,])(?!(?<=-)\d)"  # not inside a word or a number
    mention = re.compile(rf"({_DENIAL})??{start}({names})(?!{_LETTER}|[.,]\d)")

    def match(answer: str) -> int:
        if (key := words(answer)) in codes:
            return codes[key]
        found = mention.findall(key)
        # The class "A" is not the word "a".
        named = {codes[name] for _, name in found if name != "a" or re.search(r"\bA\b", answer)}
        is_denied = any(denial for denial, _ in found)
        return named.pop() if len(named) == 1 and not is_denied else -1

    return np.array(list(map(match, answers)), int)
