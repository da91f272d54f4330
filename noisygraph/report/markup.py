"""Building HTML in which all text is escaped unless it is known to be markup."""

from html import escape


class Markup(str):
    """HTML that is safe to put in a page as it is."""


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


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
