"""The states that rules reach, and the rules that are refused."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import shop
import small
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.dynamics.model import evidence_for

COUNTING = shop.read([(0, 0, 0, "a"), (0, 1, 1, "b"), (0, 2, 1, "a")], ["t", "x"])
COUNTS = {"t": "t + 1", "x": "x + (action == 'a')"}


def reached(rules, log=COUNTING, horizon=None, legal=None):
    return evidence_for(rules, log, None, legal, horizon)


def outcomes(evidence):
    """For each pair that is followed, its set of (next state, whether it ends), by label."""
    space, branches, found = evidence.space, evidence.branches, {}
    labels = [*space.states, None]
    for row, outcome in zip(*branches.entries[:2], strict=True):
        state, action = divmod(row, len(space.actions))
        if branches.stage[state] >= 0 and evidence.legal[state, action]:
            result = labels[space.next_state[outcome]], bool(space.terminated[outcome])
            found.setdefault((labels[state], space.actions[action]), set()).add(result)
    return found


@given(
    st.lists(st.integers(-2, 3), min_size=1, max_size=3, unique=True),
    st.integers(2, 5),
    st.integers(0, 6),
    st.sampled_from([None, 1, 2, 4]),
)
def test_reachable_states_are_those_of_a_plain_search(steps, cycle, end, horizon):
    log = shop.read([(0, 0, 0, 0), (1, 1, 1, 1)], ["x", "y"])
    formulas = {"x": "clip(x + action*step, -3, 6)", "y": f"(y + next_x) % {cycle}"}
    rules = birl.Dynamics(formulas, shocks={"step": steps}, terminated=f"next_x > {end}")
    expected, layer = {}, {(0, 0), (1, 1)}
    for _ in range(horizon or 100):
        new = set()
        for (x, y), action, step in itertools.product(layer, (0, 1), steps):
            if action or y != 1 or x % 2:
                later = min(max(x + action * step, -3), 6)
                state = later, (y + later) % cycle
                expected.setdefault(((x, y), action), set()).add((state, later > end))
                new |= {state} if later <= end else set()
        layer = new - {state for state, _ in expected}
    evidence = reached(rules, log, horizon, legal="action == 1 or y != 1 or x % 2 == 1")
    assert outcomes(evidence) == expected
    assert evidence.space.states.is_monotonic_increasing


def test_a_rule_may_give_labels_and_steps_that_are_not_whole():
    log = shop.read([(0, "none", 0.0, "a"), (0, "a", 0.1, "b"), (0, "b", 0.2, "a")], ["last", "x"])
    rules = birl.Dynamics({"last": "where(x < 0.25, action, 'late')", "x": "min(x + 0.1, 0.4)"})
    states = reached(rules, log).space.states
    assert sorted(set(states.get_level_values("x"))) == [0, 0.1, 0.2, 0.3, 0.4]
    assert [last for last, x in states if x == 0.4] == ["late"]


def test_declared_states_keep_their_order_and_new_ones_follow():
    log = shop.read([(0, 1, "a"), (0, 2, "a")], ["x"], states=[2, 0, 1])
    assert reached(birl.Dynamics({"x": "min(x + 1, 4)"}), log).space.states.tolist() == [
        2,
        0,
        1,
        3,
        4,
    ]


def test_a_declared_ending_ends_the_process_when_the_rules_reach_it():
    log = shop.read([(0, 0, "a"), (0, 1, "a")], ["x"], endings=[3])
    assert outcomes(reached(birl.Dynamics({"x": "x + 1"}), log))[2, "a"] == {(3, True)}


def steps_to(limit):
    value = steps = 0
    while value < limit:
        value, steps = value + 1 + value // 100, steps + 1
    return steps


@pytest.mark.parametrize(
    ("arguments", "states"),
    [
        ({"next": {"t": "min(t + 1, 450)", "x": "1"}}, 451),
        ({"next": {"t": "min(t + 1 + t // 100, 1e6)", "x": "1"}}, steps_to(1e6) + 1),
        ({"next": {"t": "t + 1", "x": "1"}, "terminated": "t >= 450"}, 452),
    ],
)
def test_a_distant_bound_is_not_taken_for_running_away(arguments, states):
    assert len(reached(birl.Dynamics(**arguments)).space.states) == states


def test_arguments_survive_json():
    rules = shop.rules(
        shocks={"demand": {0: 0.5, 1: 0.25, 2.5: 0.25}}, given={"weather": "weather"}
    )
    assert birl.Dynamics(**json.loads(json.dumps(rules.arguments))) == rules
    assert eval(repr(rules), {"Dynamics": birl.Dynamics}) == rules


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"next": ["t + 1"]}, "next must map names"),
        ({"next": {"t": "t.__class__"}}, "rule for t.*dot is not allowed"),
        ({"next": {"tt": "t + 1"}}, "no state column.*Did you mean 't'"),
        ({"next": {"x": "x + (action == 'c')"}}, "action is never 'c'"),
        ({"next": {"x": "action"}}, "gives text"),
        ({"next": {"x": "x + 1/t"}}, "is inf where t = 0"),
        ({"next": {"t": "next_x", "x": "next_t"}}, "circle: next_. needs next_."),
        ({"shocks": {"e": 3}}, "needs its values"),
        ({"shocks": {"e": range(10**12)}}, "between 1 and 10,000 values"),
        ({"shocks": {"e": [0.5, 0.5]}}, "lists 0.5 twice"),
        ({"shocks": {"e": {0: 0.6, 1: 0.5}}}, "the sum is 1.1"),
        ({"shocks": {"e": [0, 1]}}, "no rule uses the shock 'e'"),
        ({"shocks": {"x": [0, 1]}}, "'x' has two meanings"),
        ({"next": COUNTS, "given": {"x": ["t"]}}, "given names 'x'"),
        ({"given": {"x": ["acton"]}}, "Did you mean 'action'"),
        ({"next": COUNTS | {"x": "x"}}, "row 0: .* the next x is 1, but .* gives 0.*1 of .* 2 tr"),
        ({"next": COUNTS, "terminated": "t == 1"}, "row 1: .* goes on, but by the rules it ends"),
        ({"next": {"t": "t + e", "x": "x + e"}, "shocks": {"e": [0, 1]}}, "no single value"),
        ({"next": COUNTS | {"x": "min(x + 1, 1)"}}, "t has no bound.*horizon="),
        ({"next": {"t": "min(t + 1, 1e9)", "x": "1"}}, "t has no bound that it meets within 100,0"),
        (
            {"next": {"t": "min(t + 1, 2)", "x": "max(x - 1, -1e6) if t > 1 else 1"}},
            "x has no bound",
        ),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(birl.InputError, match=message):
        reached(birl.Dynamics(**arguments))


def test_too_many_states_are_refused_with_their_count_before_they_are_found():
    log = shop.read([(0, 0, 0, 0, 0)], ["x", "y", "z"])
    shocks = {name: range(4) for name in "abc"}
    rules = birl.Dynamics({"x": "x + a", "y": "y + b", "z": "z + c"}, shocks=shocks)
    with pytest.raises(
        birl.InputError, match=r"[\d,]{9,} states or more by the horizon.*Lower the"
    ):
        reached(rules, log, horizon=100_000)


def test_the_rules_may_not_lead_where_nothing_is_legal_or_beyond_an_array():
    with pytest.raises(birl.InputError, match=r"state t = 3, x = \d, where no action is legal"):
        reached(birl.Dynamics(COUNTS), horizon=5, legal="t < 3")
    log = shop.read([(0, 0, "a"), (0, 1, "a")], ["x"], states=[0, 1], actions=["a"])
    with pytest.raises(birl.InputError, match="x = 2, for which the array in legal= has no row"):
        reached(birl.Dynamics({"x": "x + 1"}), log, horizon=5, legal=np.ones((2, 1), bool))


def test_a_known_model_refuses_a_transition_that_it_rules_out():
    mdp = birl.MDP(np.eye(3)[[[1, 0], [2, 0], [2, 2]]], [1, 0, 0])
    assert len(reached(mdp, small.typed([[(0, 0), (1, 1), (0, 1)]])).expert) == 3
    with pytest.raises(birl.InputError, match="row 1: action 0 in state 1 leads to state 0"):
        reached(mdp, small.typed([[(0, 0), (1, 0), (0, 1)]]))


def test_careers(shared_data):
    columns = ["age", "school", "xwhite", "xblue", "xmilitary"]
    frame = pd.read_csv(shared_data / "careers/careers.csv")
    log = birl.read_log(frame, episode="id", state=columns, action="choice", terminated=False)
    years = {c: f"{c} + (choice == '{c.removeprefix('x')}')" for c in columns[1:]}
    evidence = reached(birl.Dynamics({"age": "age + 1"} | years), log, horizon=11)
    assert np.count_nonzero(evidence.branches.stage >= 0) == 7007


def test_episodes_that_start_late_are_refused_until_the_origin_is_given():
    rows = [(0, t, t, 0, "a") for t in range(3)] + [(1, t, t, 5, "a") for t in (1, 2)]
    frame = pd.DataFrame(rows, columns=["episode", "step", "t", "x", "action"])
    options = {"state": ["t", "x"], "step": "step", "terminated": False}
    rules = birl.Dynamics({"t": "t + 1", "x": "x"})
    with pytest.raises(birl.InputError, match="origin=0"):
        reached(rules, birl.read_log(frame, **options), horizon=3)
    evidence = reached(rules, birl.read_log(frame, origin=0, **options), horizon=3)
    stages = dict(zip(evidence.space.states, evidence.branches.own_stage, strict=True))
    assert [stages[0, 0], stages[1, 5], stages[2, 5], stages[3, 5]] == [0, 1, 2, -1]
