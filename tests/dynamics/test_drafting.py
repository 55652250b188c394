"""Rules drafted from a log."""

import numpy as np
import pandas as pd
import pytest
import shop

import bayes_irl as birl
from bayes_irl.dynamics.model import evidence_for
from bayes_irl.dynamics.rules.drafting import draft_rules


def walk(step, first=0, actions=("a", "b", "c"), name="x"):
    rng, rows = np.random.default_rng(0), []
    for episode in range(30):
        value = first
        for t in range(12):
            action = actions[rng.integers(len(actions))]
            rows.append((episode, t, value, action))
            value = step(value, action, rng)
    return shop.read(rows, ["t", name])


@pytest.mark.parametrize(
    ("log", "formula"),
    [
        (walk(lambda x, a, rng: x, "north"), "x"),
        (walk(lambda x, a, rng: a, "none"), "action"),
        (walk(lambda x, a, rng: x - 0.5, name="x y"), "`x y` - 0.5"),
        (walk(lambda x, a, rng: min(x + 1, 7)), "min(x + 1, 7)"),
        (walk(lambda x, a, rng: x % 7 + 1, 1), "(x) % 7 + 1"),
        (walk(lambda x, a, rng: x + a, actions=(0, 2, 5)), "x + action"),
        (walk(lambda x, a, rng: x + 2 * (a != "b")), "x + 2*(action in ('a', 'c'))"),
        (
            walk(lambda x, a, rng: 0 if a == "c" else x + (a == "a")),
            "where(action == 'c', 0, x + (action == 'a'))",
        ),
        (walk(lambda x, a, rng: min(x + (a == "a"), 3)), "min(x + (action == 'a'), 3)"),
    ],
)
def test_exact_rules_are_found(log, formula):
    draft = draft_rules(log)
    assert list(draft.arguments["next"].values()) == ["t + 1", formula]
    assert draft.findings[0] == "t counts up by 1."
    evidence_for(birl.Dynamics(**draft.arguments), log, None, None, 12)


def test_random_steps_become_a_shock_with_its_parents():
    log = walk(lambda x, a, rng: x + rng.binomial(2, 0.9 if a == "a" else 0.3))
    arguments = draft_rules(log).arguments
    assert (arguments["shocks"], arguments["given"]) == (
        {"x_step": [0, 1, 2]},
        {"x_step": ["action"]},
    )
    evidence_for(birl.Dynamics(**arguments), log, None, None, 12)


def test_a_learned_column_gets_the_parents_that_matter():
    assert draft_rules(shop.simulated(200)).arguments["given"]["weather"] == ["weather"]


def test_an_ending_at_a_threshold_becomes_a_formula():
    frame = pd.DataFrame([(e, t, "a", t == 5) for e in range(3) for t in range(6)])
    frame.columns = ["episode", "state", "action", "done"]
    draft = draft_rules(birl.read_log(frame, terminated="done"))
    assert draft.arguments == {"next": {"state": "state + 1"}, "terminated": "state >= 5"}


def test_nothing_is_drafted_from_one_column_with_no_pattern():
    labels = np.random.default_rng(0).choice(list("pqr"), 100)
    assert draft_rules(shop.read([(0, label, "a") for label in labels], ["x"])) == ([], {})


def test_the_draft_of_the_buses_names_the_parent_that_the_check_asks_for(shared_data):
    path, columns = (
        shared_data / "rust_bus/bus_engines.csv",
        {"episode": "Bus_ID", "step": "period"},
    )
    log = birl.read_log(path, action="decision", terminated=False, where="group == 4", **columns)
    arguments = draft_rules(log).arguments
    assert arguments["given"] == {"state_step": ["state"]}
    assert birl.fit(log, model=birl.Dynamics(**arguments), draws=4).notes == []
    (note,) = birl.fit(log, model=birl.Dynamics(**arguments | {"given": {}}), draws=4).notes
    assert "state_step depends on state" in note
