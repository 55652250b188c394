"""Names from `counts`."""

from bayes_irl.data.counts import Space, space_of

__all__ = ["Space", "space_of"]
