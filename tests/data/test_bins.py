"""A log at other bins is the log that reading with those bins gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.read.bins import rebinned

BINS = [  # as given, finer, coarser
    (0.1, 0.05, 0.2),
    (1, 0.5, 2),
    ([-2, -1, 0.3, np.inf], [-2, -1.5, -1, -0.35, 0.3, np.inf], [-2, 0.3, np.inf]),
    ([-2, 0, 2], [-2, -1, 0, 1, 2], [-2, 2]),
]


@pytest.mark.parametrize("bins, finer, coarser", BINS)
@settings(max_examples=4)
@given(st.integers(0, 2**16), st.sampled_from([["x"], ["side", "x"]]))
def test_rebinning_equals_reading_again(bins, finer, coarser, seed, state):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "episode": np.arange(40) // 5,
            "step": np.arange(40) + (np.arange(40) > 21),
            "x": rng.integers(-40, 41, 40) / 20,
            "side": rng.choice(["left", "right"], 40),
            "action": rng.integers(2, size=40),
        }
    )

    def read(bins):
        return birl.read_log(frame, state=state, step="step", terminated=False, bins={"x": bins})

    for other, is_finer in (finer, True), (coarser, False):
        log = rebinned(read(bins), finer=is_finer)
        assert log.states.tolist() == read(other).states.tolist()
        assert log.to_frame().equals(read(other).to_frame())


def test_declared_states_and_endings_keep_a_place():
    frame = pd.DataFrame({"episode": 0, "state": [0.5, 3.5], "action": 0})
    log = birl.read_log(
        frame, terminated=False, bins={"state": 2}, states=[0, 2, 4, 10], endings=[10]
    )
    for finer, states in (True, [0, 2, 3, 4, 10]), (False, [0, 4, 8]):
        other = rebinned(log, finer=finer)
        assert other.states.tolist() == states
        assert other.endings.tolist() == [len(states) - 1]
