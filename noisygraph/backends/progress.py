"""The progress bar of a long fit or audit."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, unit: str, shown: bool | None, total: int | None = None) -> Any:
    """Return a bar that appears after two seconds. `shown=None`: on a terminal or in a notebook."""
    hidden = not shown if shown is not None else False if "ipykernel" in sys.modules else None
    return tqdm(desc=title, unit=unit, total=total, delay=2, leave=False, disable=hidden)
