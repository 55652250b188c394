"""Opening a saved file, of either kind."""

import os
from typing import Any

from bayes_irl.results.netcdf import read_file
from bayes_irl.results.result import Result
from bayes_irl.results.storage import read_result


def load(path: str | os.PathLike[str]) -> Any:
    """The `Result` or the `Inference` that `.save` wrote, in this release or an earlier one.

    Args:
        path: The netCDF file. Loading runs no code from it.
    """
    stored = read_file(path)
    if stored.kind == "result":
        return Result(read_result(stored))
    from bayes_irl.inference.result import Inference  # NumPyro is slow to import
    from bayes_irl.inference.storage import read_inference

    return Inference(*read_inference(stored))
