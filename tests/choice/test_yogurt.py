"""Purchases of yogurt (Jain, Vilcassim and Chintagunta 1994). These skip without the data.

The figures are from plain NumPy and SciPy.
"""

import pandas as pd
import pytest
from machine import read

import bayes_irl as birl

BRANDS = ["hiland", "weight", "yoplait"]
REWARD = " + ".join(f"{x}*(alt == '{x}')" for x in BRANDS) + " + cost*price + shown*feat"
NAMES = [*BRANDS, "cost", "shown"]
YOPLAIT = {"yoplait": "alt == 'yoplait'"}
DEARER = {"columns": {"price": "price*where(alt == 'yoplait', 1.1, 1)"}, "over": "log"}


@pytest.fixture(scope="module")
def table(shared_data):
    return pd.read_csv(shared_data / "choices" / "yogurt_long.csv")


def purchases(table, state=()):
    columns = {"episode": "id", "step": "chid", "action": "choice", "alternative": "alt"}
    return read(table, state=list(state), covariates=["price", "feat"], **columns)


def test_willingness_to_pay_and_surplus(table):
    found = birl.infer(purchases(table), REWARD, parameters=NAMES, draws=0)
    assert found.log_likelihood == pytest.approx(-2656.888, abs=1e-3)
    worth = found.derive({"feature": "-shown/cost"}).loc["feature"]
    assert worth["mle"] == pytest.approx(1.3406, abs=1e-4)
    assert worth["se"] == pytest.approx(0.582, rel=0.03)
    change = found.what_if(YOPLAIT, welfare="-cost", **DEARER).table["change"]
    assert change.tolist() == pytest.approx([-0.0724, -0.2955], abs=1e-4)


@pytest.mark.parametrize(("types", "score"), [(1, -557.557), (2, -412.444)])
def test_the_score_of_households_that_were_held_out(table, types, score):
    kept, held = purchases(table.query("id <= 80")), purchases(table.query("id > 80"))
    found = birl.infer(kept, REWARD, parameters=NAMES, types=types, draws=0)
    assert found.score(held).sum() == pytest.approx(score, abs=0.01)


def test_loyalty_is_fed_back_along_the_logged_prices(table):
    chosen = table.query("choice == 1").set_index("chid")
    table = table.assign(last=table["chid"].map(chosen.groupby("id")["alt"].shift())).dropna()
    found = birl.infer(
        purchases(table, ["last"]),
        REWARD + " + loyal*(alt == last)",
        parameters=[*NAMES, "loyal"],
        discount=0,
        model=birl.Dynamics({"last": "alt"}),
        draws=0,
    )
    assert found.log_likelihood == pytest.approx(-1148.604, abs=1e-3)
    assert found.table.loc["loyal", "mle"] == pytest.approx(2.729, abs=1e-3)
    share = found.what_if(YOPLAIT, **DEARER).table.loc["yoplait", ["before", "after"]]
    assert share.tolist() == pytest.approx([0.3567, 0.2444], abs=1e-4)
    with pytest.raises(birl.InputError, match="Change reward="):
        found.what_if(YOPLAIT, columns={"price": "price - (alt == last)"}, over="log")
