"""Building HTML in which all text is escaped unless it is known to be markup."""

from collections import Counter
from collections.abc import Iterable
from html import escape
from itertools import pairwise, takewhile


class Markup(str):
    """HTML that is safe to put in a page as it is."""


# Marks a page as one that noisygraph wrote, and so may write again.
GENERATOR = Markup('<meta name="generator" content="noisygraph">')


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """Return an element. `class_` is "class", and `text_anchor` is "text-anchor".

    >>> tag("p", "<script>", tag("b", 1), class_='a"b')
    '<p class="a&quot;b">&lt;script&gt;<b>1</b></p>'
    """
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_text(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def join(*parts: object) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else escape(_text(p)) for p in parts))


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("tr", *(tag("th", name, scope="col") for name in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))


def in_notebook(*parts: object) -> Markup:
    """Wrap a notebook's output. It has no style of its own, so it takes the notebook's theme.

    The two classes stop MathJax 2 and 3 from reading "$5 to $9" in users' text as a formula.
    """
    return tag("div", *parts, class_="tex2jax_ignore mathjax_ignore")


def clip(value: object, most: int) -> str:
    """Return `value` as one line of at most `most` characters.

    >>> clip("red\\n  shoe", 8), clip("red shoes", 8)
    ('red shoe', 'red sho…')
    """
    text = " ".join(str(value).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def short_names(values: Iterable[object], most: int) -> list[str]:
    """Return names of about `most` characters at most, which differ as the `values` do.

    A name that starts like another keeps the word at which they part.

    >>> short_names(["Home > Kitchen > Pots", "Home > Kitchen > Pans", "Garden and patio"], 12)
    ['Home…Pots', 'Home…Pans', 'Garden and …']
    """
    texts = [" ".join(str(value).split()) for value in values]
    shared = dict[str, int]()
    for pair in pairwise(sorted(set(texts))):
        length = sum(takewhile(bool, map(str.__eq__, *pair)))
        shared |= {text: max(shared.get(text, 0), length) for text in pair}

    def short(text: str) -> str:
        if len(text) <= most or (parting := shared.get(text, 0)) < most - 1:
            return clip(text, most)
        word = max(text.rfind(" ", 0, parting) + 1, parting - most // 3)
        return clip(f"{text[: most // 3]}…{text[word:]}", most)

    names = [*map(short, texts)]
    counts = Counter(names)
    return [f"{name} ({k + 1})" if counts[name] > 1 else name for k, name in enumerate(names)]


def percent(probability: float) -> str:
    if probability < 0.01:
        return "Under 1%"
    return "Over 99%" if probability > 0.99 else f"{probability:.0%}"


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
