import pytest
from results import world

import bayes_irl as birl


@pytest.fixture(scope="session")
def screened():
    """Its rewards are compatible, incompatible and trivial."""
    log = birl.read_log(world.frame(), next_state="next_state", terminated=False)
    return birl.screen(log, world.REWARDS, **world.OPTIONS)
