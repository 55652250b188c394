"""Opening a saved file, of either kind."""

import os
from typing import Any

from bayes_irl._util.errors import InputError
from bayes_irl.results.result import Result
from bayes_irl.results.store import SavedScreen, read_file


def load(path: str | os.PathLike[str]) -> Any:
    """The `Result` or the `Inference` that `.save` wrote, in this release or an earlier one.

    Args:
        path: The netCDF file. Loading runs no code from it.
    """
    saved = read_file(path)
    if isinstance(saved, SavedScreen):
        return Result(saved.record)
    from bayes_irl.inference.result import restored_inference  # NumPyro is slow to import

    try:
        return restored_inference(saved)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} lacks a part of its inference. Save it again.") from error
