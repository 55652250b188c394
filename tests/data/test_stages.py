"""The order of an episode's rows, and where its stages start."""

import io

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.data.counts import count_starts
from bayes_irl.data.log import check_origin

ROWS = pd.DataFrame({"episode": [1, 1, 1, 2, 2], "state": [0, 1, 2, 1, 3], "action": 0})


def read(steps, **options):
    return birl.read_log(ROWS.assign(step=steps), **{"step": "step"} | options, terminated=False)


@pytest.mark.parametrize(
    ("steps", "origin"),
    [
        ([16, 17, 18, 18, 19], 16),
        ([0, 5, 10, 10, 15], 0),
        ([0.1, 0.2, 0.3, 0.3, 0.4], 0.1),
        (["2024-01-31", "2024-02-29", "2024-03-31", "2024-03-31", "2024-04-30"], "2024-01-31"),
        (pd.to_datetime([0, 7, 14, 14, 21], unit="D"), "1970-01-01"),
    ],
)
def test_stages_count_from_the_origin(steps, origin):
    log = read(steps, origin=origin)
    assert log.stage.tolist() == [0, 1, 2, 2, 3]
    assert log.next_state.tolist() == [1, 2, -1, 3, -1]
    assert count_starts(log).tolist() == [1, 0, 0, 0]
    assert read(steps, origin="first").stage.tolist() == [0, 1, 2, 0, 1]


def test_different_first_steps_matter_only_with_a_horizon():
    steps = [16, 17, 18, 18, 19]
    with pytest.raises(birl.InputError, match=r'from 16 to 18.*origin=16.*origin="first"'):
        check_origin(read(steps), 10)
    for log, horizon in [
        (read(steps), None),
        (read(steps), 1),
        (read(steps, origin="first"), 10),
        (read(steps, origin=16), 10),
        (read([1, 2, 3, 1, 2]), 10),
    ]:
        assert check_origin(log, horizon) is None


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([1, 2, 3, 0, 1], {"origin": 1}, "row 3: this step comes before origin"),
        ([0, 5, 10, 3, 8], {"origin": 0}, "row 3: this is not a whole number of steps"),
        ([0, 2.5, 3.2, 0, 9], {"origin": 0}, "unevenly spaced"),
        ([0, 1, 2, 0, 1], {"origin": "last"}, "a value of step, such as 0, not 'last'"),
        ([0, 1, 2, 0, 1], {"origin": [0]}, "must be"),
        ([0, 1, 2, 0, 1], {"origin": 0, "step": None}, "needs the columns"),
    ],
)
def test_an_origin_that_does_not_fit_is_refused(steps, options, message):
    with pytest.raises(birl.InputError, match=message):
        read(steps, **options)


TIMES = {
    "step": np.arange(12),
    "Trial No": np.arange(12) + 1,
    "visit_date": pd.date_range("2024-01-10", periods=12, freq="9D").strftime("%d/%m/%Y"),
    "time": np.sqrt(np.arange(12)),
}


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("save", [pd.DataFrame.copy, lambda rows: io.StringIO(rows.to_csv())])
def test_rows_that_go_back_in_time_are_questioned(name, save):
    rows = pd.DataFrame({"episode": 1, "state": np.arange(12), "action": 0, name: TIMES[name]})
    assert birl.read_log(save(rows), terminated=False).state.tolist() == [*range(12)]
    shuffled = [] if name == "time" else [rows.sample(frac=1, random_state=0)]
    for wrong in (rows[::-1], *shuffled):
        with pytest.raises(birl.InputError, match=f'{name} is earlier here.*step="{name}"'):
            birl.read_log(save(wrong), terminated=False)
        assert birl.read_log(save(wrong), step=name, terminated=False).state.tolist() == [
            *range(12)
        ]
        as_given = birl.read_log(save(wrong), step=[], terminated=False)
        assert as_given.state.tolist() == wrong.state.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"reaction_time": np.random.default_rng(0).random(12)},
        {"time": np.random.default_rng(0).integers(20, 30, 12)},
        {"month": (np.arange(12) + 5) % 12 + 1},
        {"remaining_time": np.arange(12)[::-1], "trial": np.arange(12)},
        {"day": ["Mon", "Fri", "Tue"] * 4, "date": None},
    ],
)
def test_durations_and_cycles_raise_no_question(columns):
    rows = pd.DataFrame({"episode": 1, "state": np.arange(12), "action": 0} | columns)
    assert len(birl.read_log(rows, terminated=False)) == 12
