"""Keys that follow what a log holds, and not its episodes' names or the order of its rows."""

import numpy as np
import pandas as pd
from jaxtyping import UInt64

from bayes_irl.data.log import Log

Keys = UInt64[np.ndarray, " decision"]


def hashed(*columns: np.ndarray) -> Keys:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def summed(keys: Keys, unit: np.ndarray) -> Keys:
    """For each decision, a key of all the decisions in its unit, whatever their order."""
    totals = np.zeros(unit.max(initial=0) + 1, np.uint64)
    np.add.at(totals, unit, hashed(keys))
    return totals[unit]


def episode_keys(log: Log) -> Keys:
    """The key of each decision's episode. Episodes share one only if they are alike."""
    rows = hashed(log.stage, log.state, log.action, log.next_state, log.terminated)
    return summed(rows, log.episode)
