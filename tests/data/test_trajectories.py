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


def test_minari_episodes_keep_their_ids(folder):
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.array([0, i % 3]), actions=np.array([0]), rewards=[0.0],
            terminations=[True], truncations=[False],
        )
        for i in range(12)
    ]  # fmt: skip
    space = gym.spaces.Discrete(3)
    data = minari.create_dataset_from_buffers(
        "ids-v0", buffers, observation_space=space, action_space=space
    )
    some = data.filter_episodes(lambda episode: episode.id >= 8)
    for source in (some, list(some)):
        assert birl.read_log(source).episodes.tolist() == [8, 9, 10, 11]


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


BAG, DOOR = np.array([0, 1, 1]), np.array([5, 5, 6])
PLACE, HELD = np.array([[0, 1], [2, 3], [4, 5]]), np.array([[6], [7], [8]])


@pytest.mark.parametrize(
    ("observations", "names", "first"),
    [
        ({"bag": {"key": BAG}, "door": {"key": DOOR}}, ["bag_key", "door_key"], (0, 5)),
        ({"bag": {"key": BAG}, "door": {"open": DOOR}}, ["key", "open"], (0, 5)),
        ([{"bag": {"key": b}, "door": {"key": 5}} for b in BAG], ["bag_key", "door_key"], (0, 5)),
        ({"step": BAG, "action": DOOR}, ["state_step", "action"], (0, 5)),
        ((PLACE, HELD), ["state_0_0", "state_0_1", "state_1"], (0, 1, 6)),
        (((BAG, DOOR), HELD), ["state_0_0", "state_0_1", "state_1"], (0, 5, 6)),
        (list(zip(PLACE, HELD, strict=True)), ["state_0", "state_1", "state_2"], (0, 1, 6)),
        (tuple(PLACE), ["state_0", "state_1"], (0, 1)),
    ],
)
def test_each_part_of_an_observation_is_a_column(observations, names, first):
    log = birl.read_log([(observations, [0, 1])], terminated=False, action="move")
    assert log.states.names == names and log.states[log.state[0]] == first


def test_a_part_is_picked_by_name_and_a_name_that_fits_none_is_noted():
    pairs = [({"bag": BAG, "door": DOOR}, [0, 1])]
    assert birl.read_log(pairs, state="door", terminated=False).states.tolist() == [5, 6]
    assert "none is called 'dor'" in birl.read_log(pairs, state="dor", terminated=False).notes[0]


def test_minari_keeps_each_part_of_a_nested_space(folder):
    key = gym.spaces.Dict({"key": gym.spaces.Discrete(9)})
    episode = minari.data_collector.EpisodeBuffer(
        observations={"bag": {"key": BAG}, "door": {"key": DOOR}},
        actions=np.float32([[0.1], [0.2]]), rewards=[0, 0],
        terminations=[False, True], truncations=[False, False],
    )  # fmt: skip
    data = minari.create_dataset_from_buffers(
        "nested-v0",
        [episode],
        observation_space=gym.spaces.Dict({"bag": key, "door": key}),
        action_space=gym.spaces.Box(0, 1, (1,)),
    )
    for source in (data, list(data)):
        log = birl.read_log(source)
        assert log.states.tolist() == [(0, 5), (1, 5), (1, 6)]
        assert log.actions.tolist() == [0.1, 0.2] and log.terminated.tolist() == [False, True]
