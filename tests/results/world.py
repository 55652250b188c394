"""A small simulated log whose every label would do harm if it were not kept as text."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl.results.record import Settings
from bayes_irl.results.result import assemble
from bayes_irl.results.verdicts import Shortfalls
from bayes_irl.uncertainty.intervals import Span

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


def made_up(lower, upper, parameters=None, checks=(), names=None, **settings):
    """A result with given intervals and no table of states, as a linear MDP has."""
    lower, upper = np.array(lower, float), np.array(upper, float)
    middle = np.where(np.isinf(upper), lower, (lower + upper) / 2)
    drawn = np.tile(middle, (40, 1))
    found = Shortfalls(
        estimate=middle,
        drawn=drawn,
        cases=Span(drawn, drawn),
        guard=Span(np.tile(lower, (40, 1)), np.tile(upper, (40, 1))),
        caty=Span(middle, upper),
    )
    groups = []
    if parameters:
        values = {"value": (("reward", "parameter"), np.array([*parameters.values()], float).T)}
        groups = [("parameters", xr.Dataset(values, {"parameter": list(parameters)}))]
    return assemble(
        pd.Index(names or [f"r{i}" for i in range(len(lower))], name="reward"),
        found,
        Settings(**{"threshold": 2, "horizon": 3, "draws": 40} | settings),
        unit=np.ones(len(lower)),
        trivial=np.zeros(len(lower), bool),
        optimal_return=drawn,
        expert_return=np.zeros(drawn.shape),
        about={},
        checks=checks,
        groups=groups,
    )
