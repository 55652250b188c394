"""Rust's (1987) buses and Rosenberg et al.'s (2021) mice. These skip where the data are absent."""

import pytest

import bayes_irl as birl

COSTS = {
    "rust": (0.002293, 10.075),
    "cheap": (0.002293, 2),
    "myopic": (0.0715, 7.636),
    "flipped": (-0.002293, 10.075),
}
REWARDS = {
    name: f"-({theta})*state*(decision == 0) - {cost}*(decision == 1)"
    for name, (theta, cost) in COSTS.items()
}


@pytest.fixture(scope="module")
def buses(bus_log):
    log = bus_log
    return lambda **options: birl.screen(log, REWARDS, discount=0.9999, threshold=1500, **options)


@pytest.mark.slow
def test_buses(buses, optimised):
    result = buses()
    table = result.table
    assert table["verdict"].tolist() == ["compatible"] * 2 + ["incompatible"] * 2
    assert table["estimate"].tolist() == pytest.approx([117.1, 154.2, 13_990, 2471], rel=0.2)
    assert 100 < table.loc["rust", "posterior"] < 240
    assert table.loc["rust", "caty_worst"] == pytest.approx(136, abs=1)
    assert result.compare("cheap", "rust") < 0.9
    assert "cut off" in table.loc["rust", "note"]

    ageing = birl.DirichletModel(support="decision == 1 or next_state >= state")
    assert (
        buses(model=ageing, draws=100).table.loc["rust", "upper"] < table.loc["rust", "upper"] / 2
    )


@pytest.mark.slow
def test_mouse(shared_data, optimised):
    log = birl.read_log(
        shared_data / "mouse_labyrinth" / "labyrinth_steps.csv",
        episode=["session", "bout"],
        step="step",
        state="node",
        next_state="next_node",
        terminated="next_node == 127",
        where="mouse == 'D9'",
    )
    names = {116: "water", 73: "image"}
    rewards = {names.get(end, end): f"next_node == {end}" for end in range(63, 127)}
    legal = "node < 63 or action == 'out'"
    result = birl.screen(log, rewards, discount=0.99, threshold=1, legal=legal, draws=20)
    table = result.table
    for column in ("estimate", "posterior"):
        assert table[column].idxmin() == "water"
        assert table[column][["water", "image"]].tolist() == pytest.approx([47.15, 47.74], abs=0.15)
    assert table.index[table["verdict"] != "incompatible"].tolist() == [75, 109]  # never visited
    assert "next_node == 75" in table.loc[75, "note"]
    assert result.compare("water", "image") > 0.95
    assert result.coverage.query("node >= 63").index.unique("action").tolist() == ["out"]
    check = result.checks.set_index(["reward", "check"]).loc["water", "return"]
    assert check.value == pytest.approx(1.09, abs=0.01)
    assert check.value > check.high
    assert check.message in result.table.loc["water", "note"]
