"""The one error that a user can mend, and help with wording it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the place and the mend."""


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists the first few."""
    names = {str(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word), names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    listed = ", ".join(repr(choice) for choice in list(names.values())[:12])
    return f"Choose from {listed}{', ...' if len(names) > 12 else '.'}"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'This needs {module}. In your copy of bayes_irl, run: pip install ".[{extra}]"'
        ) from error
