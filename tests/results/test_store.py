"""Whatever a screen or an inference accepts as data loads back whole, or is refused at `save`."""

import datetime
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st

import bayes_irl as birl

ROME = pd.to_datetime(["2024-03-30 12:00", "2024-03-31 12:00"]).tz_localize("Europe/Rome").tolist()
KINDS = [
    st.text(),
    st.text("\0/. <'\"\\é1", min_size=1, max_size=3),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False),
    st.floats(allow_nan=False, width=32).map(np.float32),
    st.booleans(),
    st.dates(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2030, 1, 1)).map(
        lambda time: time.replace(tzinfo=datetime.UTC).astimezone(ZoneInfo("Europe/Rome"))
    ),
    st.integers(-1000, 1000).map(lambda n: pd.Timedelta(n, "h")),
    st.integers(1990, 2030).map(lambda n: pd.Period(f"{n}-01", "M")),
    st.integers(0, 9).map(lambda n: pd.Interval(n, n + 1)),
    st.integers(0, 99).map(lambda n: Decimal(n) / 10),
    st.integers(1, 9).map(lambda n: Fraction(1, n)),
    st.binary(max_size=2),
    st.tuples(st.integers(0, 2), st.text(max_size=1)),
]
TWO_LABELS = st.one_of([st.lists(kind, min_size=2, max_size=2, unique=True) for kind in KINDS])
CODES = np.random.default_rng(0).integers(2, size=(2, 40))


def labelled_log(states, actions, episodes):
    """Always the same decisions, so that nothing is compiled twice."""
    columns = {
        "episode": [episodes[at // 20] for at in range(40)],
        "state": [states[code] for code in CODES[0]],
        "action": [actions[code] for code in CODES[1]],
    }
    return birl.read_log(pd.DataFrame(columns), terminated=False)


def screened(log, name):
    return birl.screen(log, {name: "next_state == state"}, horizon=2, threshold=1, draws=20)


def inferred(log, _):
    same = birl.DirichletModel(1)
    return birl.infer(
        log, "a*(stage == 0)*(next_state == state)", parameters="a", horizon=2, model=same, draws=0
    )


@pytest.mark.parametrize(
    ("run", "tables"), [(screened, ["coverage"]), (inferred, ["policy"])], ids=["screen", "infer"]
)
@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@given(states=TWO_LABELS, actions=TWO_LABELS, episodes=TWO_LABELS, name=st.one_of(KINDS))
@example(states=ROME, actions=ROME, episodes=ROME, name="a")
@example(states=[Fraction(1, 2), Fraction(1, 3)], actions=[0, 1], episodes=[0, 1], name="a")
@example(states=[0, 1], actions=[0, 1], episodes=[0, 1], name="a\0")
def test_what_is_accepted_comes_back_whole_or_is_refused(
    tmp_path_factory, run, tables, states, actions, episodes, name
):
    try:
        log = labelled_log(states, actions, episodes)
        assume((len(log.states), len(log.actions), len(log.episodes)) == (2, 2, 2))
        result = run(log, name)
    except birl.InputError:
        assert states is not ROME
        assume(False)
    path = tmp_path_factory.mktemp("whole") / "saved.nc"
    try:
        result.save(path)
    except birl.InputError:
        assert states is not ROME
        assert list(path.parent.iterdir()) == []
        return
    loaded = birl.load(path)
    assert str(loaded) == str(result)
    for table in ("table", "checks", *tables):
        ours, theirs = getattr(loaded, table), getattr(result, table)
        assert ours.index.tolist() == theirs.index.tolist()
        assert states is not ROME or str(ours.index.tolist()) == str(theirs.index.tolist())
        assert ours.columns.tolist() == theirs.columns.tolist()
        pd.testing.assert_frame_equal(*(pd.DataFrame(x.to_numpy()) for x in (ours, theirs)))
    if run is inferred:
        assert loaded.predict(log).equals(result.predict(log))
