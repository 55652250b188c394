import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_irl import InputError
from bayes_irl.data.log import UNKNOWN
from bayes_irl.rewards import batch as batch_module
from bayes_irl.rewards import formulas
from bayes_irl.rewards.batch import tabulate

ATOMS = ["state", "next_state", "terminated", "stage", "2", "0.3", "(action == 'a')",
         "(state > 1)", "(next_state == state)", "(action in ('b', 'c'))"]  # fmt: skip
FORMULAS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("(-{} / 4)".format, inner)
        | st.builds("max({}, {})".format, inner, inner)
        | st.builds("({} if {} else {})".format, inner, st.sampled_from(ATOMS), inner)
    ),
    max_leaves=6,
)


def one(reward, space, horizon=None, legal=None):
    return tabulate({"r": reward}, space, horizon=horizon, legal=legal)


def plain(text, cell):
    return float(eval(text, {"max": max}, dict(cell)))


@pytest.mark.parametrize("large", [0, 250_000])
@settings(max_examples=30)
@given(st.lists(FORMULAS, min_size=1, max_size=2), st.integers(0, 1000))
def test_every_form_equals_a_cell_by_cell_evaluation(make_space, dense, large, texts, seed):
    space = make_space([0, 1, 2, 5], list("abc"), endings=(1, 3), final=(3,))
    legal = np.random.default_rng(seed).random((4, 3)) < 0.8
    legal[0, 0] = True
    places = [
        (h, s, a, o)
        for h, s, a, o in itertools.product(range(2), range(3), range(3), range(6))
        if legal[s, a] and space.default_support[o]
    ]
    cells = [
        {"stage": h, "state": int(space.states[s]), "action": space.actions[a],
         "next_state": int(space.states[space.next_state[o]]), "terminated": o >= 4}
        for h, s, a, o in places
    ]  # fmt: skip
    rewards, expected = {}, []
    for i, text in enumerate(texts):
        table = pd.DataFrame(cells).assign(reward=[plain(text, cell) for cell in cells])
        code = compile(text, "formula", "eval")
        rewards[f"formula {i}"] = text
        rewards[f"function {i}"] = lambda d, code=code: [
            plain(code, row) for row in d.assign(_=0).to_dict("records")
        ]
        rewards[f"table {i}"] = table.sample(frac=1, random_state=seed)
        rewards[f"array {i}"] = table.set_index(list(cells[0]))["reward"].to_xarray()
        expected += [table["reward"]] * 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_module, "_FEW_GROUPS", large)
        patch.setattr(formulas, "LARGE", large)
        found = dense(tabulate(rewards, space, horizon=2, legal=legal))
    np.testing.assert_allclose(found[tuple(np.array(places).T)].T, expected, atol=1e-9)
    assert not found[:, ~legal].any() and not found[:, 3].any()


@pytest.mark.parametrize(
    ("reward", "groups"),
    [
        ("-0.1*state + 10*terminated + (action == 1)*next_state", 2),
        ("(action == 1)*(0.9*next_state - state)/2", 2),
        ("where(state > 9, next_state, 0)", 2),
        (lambda d: -0.1 * d.state + 10.3 * d.terminated, 1),
        (lambda d: (d.action == 1) * d.next_state, 2),
    ],
)
def test_fifty_thousand_states_need_few_groups(make_space, reward, groups):
    batch = one(reward, make_space(range(50_000), range(2), endings=(7,)))
    assert batch.arrival.shape == (1, groups, 50_001, 1)
    cell = {"state": 40_000, "action": 1, "next_state": 7, "terminated": True}
    text = isinstance(reward, str)
    value = eval(reward, {"where": np.where}, cell) if text else reward(pd.Series(cell))
    found = batch.pair[0, 40_000, 1, 0] + batch.arrival[0, batch.group[40_000, 1], -1, 0]
    assert found == pytest.approx(value, rel=1e-12)


def test_what_needs_every_triple_of_a_large_problem_is_refused(make_space):
    with pytest.raises(InputError, match=r"reward 'r' needs about .* GB"):
        one("abs(next_state - state)", make_space(range(300_000)))


def test_only_what_uses_the_stage_has_a_stage_axis(make_space):
    batch = tabulate({"a": "stage", "b": "next_state", "c": 2}, make_space(), horizon=5)
    assert batch.pair.shape == (5, 3, 2, 3) and batch.arrival.shape == (1, 1, 3, 3)
    assert batch.pair[:, 0, 0].tolist() == [[h, 0, 2] for h in range(5)]


def test_several_state_columns_and_a_column_called_stage(make_space, dense):
    states = pd.MultiIndex.from_product([[1, 2], ["lo", "hi"]], names=["stage", "blood sugar"])
    found = dense(one("10*stage + (`next_blood sugar` == 'hi')", make_space(states)))
    assert found[0, 2, 0, :, 0].tolist() == [20, 21, 20, 21]
    array = xr.DataArray([[1, 2], [3, 4]], {"blood sugar": ["hi", "lo"], "stage": [1, 2]})
    for form in (array, array.stack(state=["blood sugar", "stage"])):
        assert one(form, make_space(states)).pair[0, :, 0, 0].tolist() == [3, 1, 4, 2]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("stat", "reward 'r'.*Did you mean 'state'"),
        ("action == 'replce'", "reward 'r'.*Did you mean 'replace'"),
        ("1/state", "reward 'r' is inf where state = 0"),
        ("log(next_state) + state", "-inf where next_state = 0"),
        ("state.tofile('x')", "dot is not allowed"),
        ("stage", "horizon="),
        ("1e308*(state > 0) + 1e308*(next_state > 0) + 1e308*(state > 0)", "overflows"),
        (float("nan"), "reward 'r' is nan"),
        (None, "is a NoneType"),
        ({0: 1}, "is a dict"),
        (lambda d: d.stage, "stage needs horizon="),
        (lambda d: 1 / d.state, r"inf where state = 0\."),
        (lambda d: d.action, "something other than numbers"),
        (lambda d: np.zeros(7), r"shape \(7,\)"),
        (lambda d: None, "returned None"),
        (np.zeros((2, 3)), r"shape \(2, 3\), but there are 3 states"),
        (np.zeros((3, 2)), "order along action is a guess"),
        ([[1], [2, 3]], "not an array of real numbers"),
        (xr.DataArray([1, 2], {"state": [0, 1]}), "nan where state = 2"),
        (xr.DataArray([1, 2], {"state": [0, 0]}), "state 0 twice"),
        (xr.DataArray([1, 2], {"state": ["0", "1"]}), "none of the labels"),
        (xr.DataArray([1, 2], dims="acton"), "Did you mean 'action'"),
        (xr.DataArray([1, 2], dims="state"), "2 entries along state"),
    ],
)
def test_refusals(make_space, reward, message):
    with pytest.raises(InputError, match=message):
        one(reward, make_space())


@pytest.mark.parametrize("rewards", [{}, ["state"], {" ": "0"}, {1: "0", "1": "0"}])
def test_names_must_be_present_and_distinct(make_space, rewards):
    with pytest.raises(InputError, match="name"):
        tabulate(rewards, make_space(), horizon=None)


def test_bare_arrays_need_declared_or_numbered_labels(make_space):
    values = np.arange(6.0).reshape(3, 2)
    for space in (make_space(list("cab"), declared=True), make_space(range(3), range(2))):
        assert (one(values, space).pair[0, ..., 0] == values).all()


def test_values_that_do_not_matter_may_be_anything(make_space):
    space = make_space(range(3), range(2), endings=(0,), final=(0,))
    legal = np.array([[1, 1], [1, 0], [1, 1]], bool)
    known = {(1, 0): 1.0, (2, 0): 0.5, (2, 1): 1.0}
    for form in (
        "1/(state - action)",
        [[np.nan, np.inf], [1, -np.inf], [0.5, 1]],
        lambda d: [known[pair] for pair in zip(d.state, d.action, strict=True)],
    ):
        assert one(form, space, legal=legal).pair[0, ..., 0].tolist() == [[0, 0], [1, 0], [0.5, 1]]
    arrival = one("where(terminated, 5, 1/next_state)", space).arrival
    assert arrival[0, 0, :, 0].tolist() == [0, 1, 0.5, 5]


@pytest.mark.parametrize(
    "reward",
    [
        "next_state == 'b'",
        "terminated and next_state != 'a'",
        lambda d: d.next_state == "b",
        xr.DataArray([1, 2], {"next_state": ["a", "b"]}),
        pd.DataFrame({"next_state": ["a", "b"], "reward": 1}),
    ],
)
def test_the_state_of_an_unnamed_ending_is_never_guessed(make_space, reward):
    with pytest.raises(InputError, match="log does not name it"):
        one(reward, make_space(["a", "b"], endings=(UNKNOWN,)))


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("where(terminated, 9, next_state)", [0, 1, 2, 9]),
        ("(1 - terminated)*(next_state + 1)", [1, 2, 3, 0]),
        ("next_state == 1 and not terminated", [0, 1, 0, 0]),
        ("next_state == 1 or terminated", [0, 1, 0, 1]),
        (lambda d: 3 * d.terminated, [0, 0, 0, 3]),
    ],
)
def test_an_unnamed_ending_is_fine_when_its_state_is_not_needed(
    make_space, dense, reward, expected
):
    assert dense(one(reward, make_space(endings=(UNKNOWN,))))[0, 0, 0, :, 0].tolist() == expected


def guarded(frame):
    try:
        return (frame.state == 377) & (frame.next_state == 41)
    except AttributeError:
        return 0


@pytest.mark.parametrize(
    "function",
    [
        guarded,
        lambda d: (d.get("state", 0) == 377) & (d.get("next_state", 0) == 41),
        lambda d: (d.state == 377) & (d.next_state == 41) if "next_state" in d else 0,
        lambda d: [row.state == 377 and row.next_state == 41 for row in d.itertuples()],
    ],
)
def test_a_function_that_rarely_shows_its_need_is_not_misjudged(make_space, dense, function):
    found = dense(one(function, make_space(range(400), [0])))[0, :, 0, :, 0]
    assert np.argwhere(found).tolist() == [[377, 41]]


def test_a_function_may_reorder_or_change_its_frame(make_space):
    def reward(frame):
        frame["state"] *= 2
        return frame.sort_values("state", ascending=False)["state"]

    space = make_space()
    assert one(reward, space).pair[0, :, 0, 0].tolist() == [0, 2, 4]
    assert space.states.tolist() == [0, 1, 2]
