"""Names from `counts`."""

from bayes_irl.data.counts import episode_keys, hashed, summed

__all__ = ["episode_keys", "hashed", "summed"]
