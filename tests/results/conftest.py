import numpy as np
import pandas as pd
import pytest
import xarray as xr
from results import world

import bayes_irl as birl
from bayes_irl.results.assembly import assemble
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import Shortfalls, vacuous
from bayes_irl.uncertainty.intervals import Span


@pytest.fixture(scope="session")
def screened():
    """Its rewards are compatible, incompatible and trivial."""
    log = birl.read_log(world.frame(), next_state="next_state", terminated=False)
    return birl.screen(log, world.REWARDS, **world.OPTIONS)


@pytest.fixture(scope="session")
def made_up():
    """Makes a result with given intervals and no table of states, as a linear MDP has."""

    def make(lower, upper, parameters=None, **settings):
        lower, upper = np.array(lower, float), np.array(upper, float)
        middle = np.where(np.isinf(upper), lower, (lower + upper) / 2)
        drawn, anything = np.tile(middle, (40, 1)), vacuous(len(lower))
        found = Shortfalls(
            estimate=middle,
            drawn=drawn,
            cases=Span(drawn, drawn),
            guard=Span(np.tile(lower, (40, 1)), np.tile(upper, (40, 1))),
            caty=Span(middle, upper),
            certified_least=anything,
            certified_most=anything,
        )
        groups = []
        if parameters:
            values = {"value": (("reward", "parameter"), np.array([*parameters.values()], float).T)}
            groups = [("parameters", xr.Dataset(values, {"parameter": list(parameters)}))]
        return assemble(
            pd.Index([f"r{i}" for i in range(len(lower))], name="reward"),
            found,
            Settings(**{"threshold": 2, "horizon": 3, "draws": 40} | settings),
            unit=np.ones(len(lower)),
            trivial=np.zeros(len(lower), bool),
            optimal_return=drawn,
            expert_return=np.zeros(drawn.shape),
            about={},
            groups=groups,
        )

    return make
