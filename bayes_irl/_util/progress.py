"""The `progress` argument, and its bar."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from bayes_irl._util.arguments import flag

_LONG = 2  # seconds


def check_progress(progress: Any) -> bool | None:
    return None if progress is None else flag(progress, "progress")


def progress_bar(
    progress: bool | None, unit: str, items: Iterable | None = None, **options: Any
) -> tqdm:
    """With `progress` None, the bar shows only on a long run in a terminal."""
    hidden = None if progress is None else not progress
    return tqdm(items, unit=unit, disable=hidden, delay=0 if progress else _LONG, **options)
