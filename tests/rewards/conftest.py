import numpy as np
import pandas as pd
import pytest

from bayes_irl.data.counts import Space


def _index(labels, name):
    return labels if isinstance(labels, pd.Index) else pd.Index(labels, name=name)


@pytest.fixture(scope="session")
def make_space():
    """`final` lists the positions of the states seen solely as endings."""

    def make(states=range(3), actions=("keep", "replace"), endings=(), final=(), declared=False):
        goes_on = ~np.isin(np.arange(len(states)), final)
        labels = _index(states, "state"), _index(actions, "action")
        return Space(*labels, np.array(sorted(endings), int), goes_on, declared)

    return make


@pytest.fixture(scope="session")
def dense():
    """A batch as r[stage, state, action, outcome, reward]."""
    return lambda batch: batch.pair[:, :, :, None] + batch.arrival[:, batch.group]
