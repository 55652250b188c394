"""A small simulated log whose every label would do harm if it were not kept as text."""

import numpy as np
import pandas as pd

STATES = ["<script>alert(1)</script>", r"$\nope$"]
ACTIONS = ["=1+1", "go"]
REWARDS = {
    r"$\frac$ <b>": "action == 'go'",
    "=1+1": "action != 'go'",
    "零 θ": "0",
}
OPTIONS = {"horizon": 4, "threshold": 1.5, "draws": 100}


def frame(chance=0.9):
    """Each action leads to its own state. "go" is played with this chance."""
    goes = np.random.default_rng(0).random((60, 5)) < chance
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(60), 4),
            "state": np.take(STATES, goes[:, :-1].ravel()),
            "action": np.take(ACTIONS, goes[:, 1:].ravel()),
            "next_state": np.take(STATES, goes[:, 1:].ravel()),
        }
    )
