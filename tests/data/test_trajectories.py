import json
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def collect(env):
    """A data set by Minari's own collector, and the same steps as a table."""
    collector, random, rows = minari.DataCollector(env), np.random.default_rng(0), []
    for episode in range(12):
        state, _ = collector.reset(seed=episode)
        ended = truncated = False
        while not (ended or truncated):
            action = int(random.integers(env.action_space.n))
            after, _, ended, truncated, _ = collector.step(action)
            rows.append((episode, *np.ravel(state), action, *np.ravel(after), ended))
            state = after
    return collector.create_dataset("sample-v0"), rows


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def test_minari_equals_the_same_steps_in_a_csv(folder):
    data, rows = collect(gym.make("FrozenLake-v1", max_episode_steps=5))
    columns = ["episode", "state", "action", "to", "done"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "log.csv")
    expected = birl.read_log(folder / "log.csv", next_state="to", terminated="done")
    assert 0 < expected.terminated.sum() < 12
    for source in (data, folder / "sample-v0", folder / "sample-v0" / "data"):
        log = birl.read_log(source)
        pd.testing.assert_frame_equal(log.to_frame(), expected.to_frame())
        assert log.states.equals(expected.states) and log.notes == ()


def test_a_tuple_space_gives_a_column_for_each_part(folder):
    data, rows = collect(gym.make("Blackjack-v1"))
    frame = birl.read_log(data, state=["hand", "dealer", "ace"]).to_frame()
    assert list(frame.drop(columns="step").itertuples(index=False, name=None)) == rows
    assert "next_dealer" in frame


def test_minari_is_not_left_to_build_a_stored_environment(tmp_path):
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(birl.InputError, match="lacks observation_space"):
        birl.read_log(tmp_path)


def test_trajectories_carry_their_own_flags():
    log = birl.read_log(
        [
            SimpleNamespace(obs=np.array([0, 1, 2]), acts=np.array([5, 6]), terminal=True),
            SimpleNamespace(obs=np.array([1, 0]), acts=np.array([5]), terminal=False),
        ]
    )
    assert log.to_frame().to_numpy().tolist() == [
        [0, 0, 0, 5, 1, False],
        [0, 1, 1, 6, 2, True],
        [1, 0, 1, 5, 0, False],
    ]


def test_pairs_need_terminated_and_may_hold_vectors():
    pairs = [([(0, "a"), (1, "b"), None], ["up", "up"]), ([(1, "b")], [])]
    with pytest.raises(birl.InputError, match="terminated="):
        birl.read_log(pairs)
    log = birl.read_log(pairs, terminated=True)
    assert log.states.names == ["state_0", "state_1"]
    assert log.states.tolist() == [(0, "a"), (1, "b")]
    assert (log.next_state.tolist(), log.terminated.tolist()) == ([1, -1], [False, True])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([([0, 1], [0, 1])], "Trajectory 0 has 2 observations and 2 actions"),
        ([([0, 1], [0], [1.0])], "True or False"),
        ([([[0, 1], [2]], [0])], "equally many"),
        ([3], "Trajectory 0 must have"),
        ([(0, 1)], "Trajectory 0"),
        ([], "no trajectories"),
        ({"state": [0]}, "not from a dict"),
    ],
)
def test_faulty_trajectories_are_refused(source, message):
    with pytest.raises(birl.InputError, match=message):
        birl.read_log(source, terminated=False)
