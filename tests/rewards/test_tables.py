import pandas as pd
import pytest

from bayes_irl import InputError, read_rewards
from bayes_irl.rewards.batch import tabulate


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "r.csv").write_text(text, encoding="utf-8")
        return tmp_path / "r.csv"

    return save


def by_state(rewards, space):
    return tabulate(rewards, space, horizon=None).pair[0, :, 0].T.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "state,reward\n2,-3\n0,0.5\n1,1\n9,7\n",
        ",State , Reward\n0,0.0,0.5\n1,1.0,1\n\n2,2.0,-3\n",
        "\ufeffMy rewards;\nstate;reward\n0;0,5\n1;1\n2;−3\n",
    ],
)
def test_a_table_as_people_save_it(make_space, saved, text):
    assert by_state({"r": saved(text)}, make_space()) == [[0.5, 1, -3]]
    assert by_state(read_rewards(saved(text)), make_space()) == [[0.5, 1, -3]]


def test_cells_are_read_as_the_logs_labels_are(make_space, saved):
    path = saved("state,reward\n7,1\nNA,2\n007,3\n")
    assert by_state({"r": path}, make_space(["007", "7", "NA"])) == [[3, 1, 2]]
    path = saved("terminated,reward\nTRUE,5\nFALSE,-1\n")
    batch = tabulate({"r": path}, make_space(endings=(0,)), horizon=None)
    assert batch.arrival.ravel().tolist() == [-1, -1, -1, 5]
    series = pd.Series([1, 2], pd.Index([1, 0], name="state"))
    assert by_state({"r": series}, make_space([0, 1])) == [[2, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,reward\n0,1\n1,1\n", "no row where state = 2"),
        ("state,reward\n0,1\n1,1\n2,1\n1.0,2\n", "rows 3 and 5 for one cell where state = 1"),
        ("state,reward\n0,1\n1,\n2,1\n", "row 3: reward has no finite value"),
        ("state,reward\n0,1\n,1\n2,1\n", "row 3: state is missing"),
        ("state,reward\n0,1\n1,high\n2,1\n", "row 3: reward is 'high'"),
        ("state,reward\n0,1\n1,1\n2,1\nTotal,3\n", "row 5: state is 'Total'"),
        ("action,reward\nkeep,1\nreplce,2\n", "Row 3 has action 'replce'"),
        ("acton,reward\nkeep,1\n", "Did you mean 'action'"),
        ("state,value\n0,1\n", "no column 'reward'"),
    ],
)
def test_refusals(make_space, saved, text, message):
    with pytest.raises(InputError, match=f"r.csv.*{message}"):
        by_state({"r": saved(text)}, make_space())


def test_a_cell_that_cannot_be_earned_may_be_infinite(make_space, saved):
    path = saved("state,reward\n0,1\n1,2\n2,-Inf\n")
    for table in (path, pd.read_csv(path)):
        assert by_state({"r": table}, make_space(endings=(2,), final=(2,))) == [[1, 2, 0]]
        with pytest.raises(InputError, match="no finite value"):
            by_state({"r": table}, make_space())


def test_one_column_for_each_reward(make_space, saved):
    space = make_space(pd.Index([0, 1], name="mileage"))
    path = saved("mileage,action,a,b\n0,keep,1,2\n1,keep,3,4\n0,replace,0,0\n1,replace,0,0\n")
    rewards = read_rewards(path, keys=["mileage", "action"])
    assert list(rewards) == ["a", "b"] and by_state(rewards, space) == [[1, 3], [2, 4]]
    with pytest.raises(InputError, match="List it in keys="):
        by_state(read_rewards(path), space)
    with pytest.raises(InputError, match="Say with keys="):
        read_rewards(saved("mileage,a\n0,1\n"))
