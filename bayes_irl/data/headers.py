"""Names from `read.cells`."""

from bayes_irl.data.read.cells import places

__all__ = ["places"]
