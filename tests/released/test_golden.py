"""Ten screens of simulated logs that span the options, against their stored tables.

Exact columns must agree to rounding. A sampled one must lie in the range that Student's t predicts
from eight seeds, at 1% for all the figures together. An end of an interval has a longer tail than
that, so it is the mean of two fresh seeds that must lie there.
`python tests/released/test_golden.py COLUMN...` stores those columns afresh, for a change of method
that is meant to move them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, simulated

import bayes_irl as birl

GOLDEN = Path(__file__).with_name("golden.json")
EXACT = ("caty_best", "caty_worst", "certified_lower", "certified_upper", "unit", "trivial")
SAMPLED = ("lower", "upper", "posterior", "posterior_best", "posterior_worst", "p_compatible")
SEEDS = 8


def thin():
    """Action 1 is never played in state 2."""
    return {"expert": simulated(40), "horizon": HORIZON}


def covered():
    return thin() | {"behavior": simulated(60, 1, UNIFORM)}


def ending():
    transitions = 0.8 * np.pad(MDP.transitions, ((0, 1), (0, 0), (0, 1)))
    transitions[:3, :, 3] = 0.2
    mdp = birl.MDP(transitions, np.append(MDP.start, 0), terminal=[3])
    log = mdp.simulate(np.vstack([POLICY, [1, 0]]), episodes=80, horizon=200)
    forms = {"a": "-1 - action", "b": "-0.3 - (next_state == 1)", "c": "5*terminated - state - 1"}
    return {"expert": log, "rewards": forms, "discount": 1, "uncovered": "prior"}


SCREENS = {
    "uncovered": thin,
    "behavior": lambda: covered() | {"suboptimality": (0.3, 0.8), "delta": 0.1},
    "discount": lambda: thin() | {"horizon": None, "discount": 0.95},
    "relative": lambda: covered() | {"discount": 0.7, "scale": "relative"},
    "forbid": lambda: thin() | {"uncovered": "forbid"},
    "known": lambda: thin() | {"model": MDP, "legal": "state < 2 or action == 0"},
    "by stage": lambda: covered() | {"model": birl.DirichletModel(0.5, 0.5, None, True, True)},
    "entropy": lambda: covered() | {"objective": birl.Entropy(0.5)},
    "ratio": lambda: (
        thin() | {"rewards": {k: abs(v) for k, v in rewards().items()}, "objective": "ratio"}
    ),
    "ending": ending,
}


def table(name, seed):
    """The stored `p_compatible` is the share of the plain draws, and not of the guarded ones."""
    options = {"rewards": rewards(), "threshold": 1, "draws": 400} | SCREENS[name]()
    result = birl.screen(**options, seed=seed)
    plain = result.idata.posterior["plain"] <= options["threshold"]
    return result.table.assign(p_compatible=plain.mean(["chain", "draw"]).to_numpy())


@pytest.mark.parametrize("name", SCREENS)
def test_the_table_is_the_stored_one(name):
    stored = json.loads(GOLDEN.read_text())[name]
    found = sum(table(name, seed)[[*EXACT, *SAMPLED]] * 0.5 for seed in (SEEDS, SEEDS + 1))
    for column in EXACT:
        np.testing.assert_allclose(found[column], stored[column][0], 1e-5, 1e-9, err_msg=column)
    figures = len(SCREENS) * found[list(SAMPLED)].size
    for column in SAMPLED:
        mean, spread = np.array(stored[column])
        floor = 0.015 * (1 + abs(mean))  # eight seeds can agree exactly, as on a share of 0
        allowed = np.maximum(stats.t.isf(0.01 / (2 * figures), SEEDS - 1) * spread, floor)
        assert (abs(found[column] - mean) <= allowed).all(), (column, found[column], mean, allowed)


if __name__ == "__main__":
    golden = json.loads(GOLDEN.read_text())
    for name in SCREENS:
        tables = [table(name, seed) for seed in range(SEEDS)]
        for column in sys.argv[1:]:
            values = np.array([each[column] for each in tables], float)
            spread = [values.std(axis=0, ddof=1)] if column in SAMPLED else []
            figures = np.round([values.mean(axis=0), *spread], 10).tolist()
            golden.setdefault(name, {})[column] = figures
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in golden.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
