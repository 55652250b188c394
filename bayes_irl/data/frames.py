"""Names from `read.cells`."""

from bayes_irl.data.read.cells import Table

__all__ = ["Table"]
