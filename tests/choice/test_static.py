"""Covariates, long tables and weights in a static logit, against the closed form."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from machine import maximum, read
from scipy.special import logsumexp, softmax

import bayes_irl as birl
from bayes_irl.inference.checks import _binned

MODES = np.array(["bus", "car", "train"])
REWARD = "drive*(mode == 'car') - money*price"
TRAIN = {"train": "mode == 'train'"}
PEOPLE, TRIPS = 60, 5


def utilities(trips, drive, money):
    return np.where(trips["open"], drive * (MODES == "car") - money * trips["price"], -np.inf)


def simulated(seed=0):
    """Each trip's prices, its open modes and the choice. A third of the trips have no train."""
    rng, count = np.random.default_rng(seed), PEOPLE * TRIPS
    trips = {"person": np.arange(count) // TRIPS, "price": rng.uniform(1, 4, (count, 3))}
    trips["open"] = (MODES != "train") | (rng.random((count, 1)) < 2 / 3)
    trips["rich"], trips["rain"] = trips["person"] % 3 == 0, rng.random(count) < 0.3
    trips["chosen"] = (utilities(trips, 0.7, 1) + rng.gumbel(size=(count, 3))).argmax(axis=1)
    return trips


def each_trip(trips, *theta):
    values = utilities(trips, *theta)
    return values[np.arange(len(values)), trips["chosen"]] - logsumexp(values, axis=1)


def long_table(trips):
    trip, mode = np.indices(trips["price"].shape).reshape(2, -1)
    own = {name: trips[name][trip].astype(int) for name in ("person", "rich", "rain")}
    return pd.DataFrame(own).assign(
        trip=trip,
        mode=MODES[mode],
        price=trips["price"].ravel(),
        open=trips["open"].ravel().astype(int),
        chosen=(trips["chosen"][trip] == mode).astype(int),
    )


def long_log(table, **options):
    columns = {"episode": "person", "step": "trip", "action": "chosen", "alternative": "mode"}
    covariates = ["price", "open", "rich", "rain"]
    return read(table, state=[], covariates=covariates, **columns | options)


def fitted(log, reward=REWARD, **options):
    return birl.infer(log, reward, **{"parameters": ["drive", "money"], "draws": 0} | options)


DATA = simulated()
TABLE = long_table(DATA)
OFFERED = TABLE.query("open == 1")


@pytest.fixture(scope="module")
def found():
    return fitted(long_log(OFFERED))


def shares(theta, **changes):
    return softmax(utilities(DATA | changes, *theta), axis=1)


def assert_same(one, other):
    assert one.log_likelihood == pytest.approx(other.log_likelihood)
    figures = (x.table[["mle", "se"]].to_numpy() for x in (one, other))
    np.testing.assert_allclose(*figures, rtol=1e-4)


def test_choice_sets_may_differ_by_row(found):
    point, top = maximum(lambda *x: each_trip(DATA, *x).sum(), [0.7, 1])
    assert found.table["mle"].tolist() == pytest.approx(point, rel=1e-3)
    assert found.log_likelihood == pytest.approx(top)
    assert found.checks["passed"].all()


def test_a_rule_may_close_an_action_whose_covariate_is_missing(found):
    log = long_log(TABLE.assign(price=TABLE["price"].where(TABLE["open"] == 1)))
    closed = fitted(log, legal="open == 1")
    assert_same(closed, found)
    assert closed.what_if(TRAIN, over="log").table["before"].item() == pytest.approx(
        shares(found.table["mle"])[:, 2].mean(), rel=1e-4
    )
    with pytest.raises(birl.InputError, match=rf"row {TABLE['open'].argmin()}\b.*missing.*price"):
        fitted(log)
    with pytest.raises(birl.InputError, match=rf"row {TABLE['open'].argmin()}\b.*missing.*price"):
        fitted(log, REWARD.replace("price", "(price > 2)"))
    with pytest.raises(birl.InputError, match=rf"row {TABLE['open'].argmin()}\b.*missing.*price"):
        closed.what_if(TRAIN, legal="1")


def test_the_wide_form_gives_the_result_of_the_long_one(found):
    prices = dict(zip(MODES, np.where(DATA["open"], DATA["price"], np.nan).T, strict=True))
    frame = {"episode": DATA["person"], "mode": MODES[DATA["chosen"]], "rail": DATA["open"][:, 2]}
    log = read(frame | prices, state=[], action="mode", covariates=["rail", *MODES])
    prices = " - ".join(f"money*{mode}*(mode == '{mode}')" for mode in MODES)
    wide = fitted(log, REWARD.replace("money*price", prices), legal="mode != 'train' or rail")
    assert_same(wide, found)
    dearer = wide.what_if(TRAIN, columns={"car": "car + 1"}, over="log").table["after"].item()
    wanted = shares(found.table["mle"], price=DATA["price"] + (MODES == "car"))
    assert dearer == pytest.approx(wanted[:, 2].mean(), rel=1e-4)


def test_a_function_may_read_covariates(found):
    def reward(drive, money, mode, price):
        return jnp.where(mode == "car", drive, 0) - money * price

    assert_same(fitted(long_log(OFFERED), reward), found)


def test_a_weight_of_2_doubles_a_row_and_its_scale_changes_nothing():
    weight = 1 + DATA["rain"]
    point, _ = maximum(lambda *x: weight @ each_trip(DATA, *x), [0.7, 1])
    small, large = (
        fitted(long_log(OFFERED.assign(w=scale * (1 + OFFERED["rain"])), weight="w"))
        for scale in (1, 5000)
    )
    assert small.table["mle"].tolist() == pytest.approx(point, rel=1e-3)
    assert_same(small, large)
    wanted = np.average(shares(point)[:, 2], weights=weight)
    assert large.what_if(TRAIN, over="log").table["before"].item() == pytest.approx(wanted, 1e-3)


def test_people_with_no_weight_are_left_out():
    kept = OFFERED["person"] < 20
    weighted = fitted(long_log(OFFERED.assign(w=1.0 * kept), weight="w"))
    assert_same(weighted, fitted(long_log(OFFERED[kept])))


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({"legal": "mode != 'car'"}, {"open": DATA["open"] & (MODES != "car")}),
        (
            {"legal": "mode != 'car' or rich"},
            {"open": DATA["open"] & ((MODES != "car") | DATA["rich"][:, None])},
        ),
        (
            {"columns": {"price": "price*where(mode == 'car' and rain, 2, 1)"}},
            {"price": DATA["price"] * (1 + np.outer(DATA["rain"], MODES == "car"))},
        ),
        ({"columns": {"price": 2}}, {"price": np.full((300, 3), 2)}),
    ],
    ids=["closed", "closed to some", "dearer", "one price"],
)
def test_a_change_and_its_welfare_are_those_of_the_log_sum(found, change, changed):
    theta = found.table["mle"]
    table = found.what_if(TRAIN, over="log", welfare="money", **change).table
    before, after = (logsumexp(utilities(x, *theta), axis=1).mean() for x in (DATA, DATA | changed))
    assert table.loc["train", "after"] == pytest.approx(shares(theta, **changed)[:, 2].mean())
    assert table.loc["welfare", "change"] == pytest.approx((after - before) / theta["money"])


def test_welfare_in_the_rewards_own_units(found):
    wanted = logsumexp(utilities(DATA, *found.table["mle"]), axis=1).mean()
    assert found.what_if({}, over="log", welfare="1").table["before"].item() == pytest.approx(
        wanted
    )


@pytest.mark.parametrize("by", ["rich", "rain"])
def test_a_split_by_a_covariate(found, by):
    """A sum is for those episodes if the covariate describes them, and else is a part of all."""
    train = pd.Series(shares(found.table["mle"])[:, 2]).groupby(DATA[by])
    means, sums = (found.what_if(TRAIN, over=x, by=by).table["before"] for x in ("log", "episode"))
    assert means.tolist() == pytest.approx(train.mean().tolist())
    wanted = train.mean() * TRIPS if by == "rich" else train.sum() / PEOPLE
    assert sums.tolist() == pytest.approx(wanted.tolist())


def test_a_log_that_the_fit_never_saw(found):
    other, theta = simulated(1), found.table["mle"]
    log = long_log(long_table(other).query("open == 1"))
    np.testing.assert_allclose(found.predict(log), softmax(utilities(other, *theta), axis=1))
    wanted = np.bincount(other["person"], each_trip(other, *theta))
    np.testing.assert_allclose(found.score(log), wanted)


def test_an_alternative_that_the_fit_never_saw(found):
    table = long_table(other := simulated(1)).query("open == 1").replace({"train": "tram"})
    wanted = softmax(utilities(other, *found.table["mle"]), axis=1)
    predicted = found.predict(long_log(table))
    np.testing.assert_allclose(predicted[["bus", "car", "tram"]], wanted)


def test_rank_reads_covariates(found):
    log, thetas = long_log(OFFERED), {"true": (0.7, 1), "blind": (0.7, 0), "double": (1.4, 2)}
    rewards = {name: f"{a}*(mode == 'car') - {b}*price" for name, (a, b) in thetas.items()}
    table = birl.rank(log, rewards)
    wanted = [each_trip(DATA, *theta).sum() for theta in thetas.values()]
    assert table["log_likelihood"].tolist() == pytest.approx(wanted)
    assert table["ruled_out"].tolist() == [False, True, True]
    true, _, double = birl.rank(log, rewards, temperature="fit")["temperature"]
    assert double == pytest.approx(2 * true, rel=1e-3)


def test_types_whose_shares_read_a_covariate():
    rng, trips = np.random.default_rng(0), dict(DATA)
    driver = np.repeat(rng.random(PEOPLE) < np.where(DATA["rich"][::TRIPS], 0.8, 0.2), TRIPS)
    values = utilities(DATA, np.where(driver, 2.5, -1)[:, None], 1)
    trips["chosen"] = (values + rng.gumbel(size=values.shape)).argmax(axis=1)

    def each_person(low, high, money, odds, if_rich):
        own = [np.bincount(trips["person"], each_trip(trips, x, money)) for x in (low, high)]
        odds = odds + if_rich * trips["rich"][::TRIPS]
        return np.logaddexp(own[0], own[1] + odds) - np.logaddexp(0, odds)

    point, top = maximum(lambda *x: each_person(*x).sum(), [-1, 2.5, 1, -1.4, 2.8])
    log = long_log(long_table(trips).query("open == 1"))
    found = fitted(log, types=2, vary=["drive"], shares=["rich"])
    assert found.log_likelihood == pytest.approx(top, abs=1e-4)
    np.testing.assert_allclose(found.score(log), each_person(*point), atol=1e-2)
    high = 1 / (1 + np.exp(-point[3] - point[4] * DATA["rich"]))[:, None]
    mixed = (1 - high) * shares(point[[0, 2]]) + high * shares(point[[1, 2]])
    np.testing.assert_allclose(found.predict(log), mixed, atol=1e-3)
    table = found.what_if(TRAIN, over="log", by="rich").table
    wanted = pd.Series(mixed[:, 2]).groupby(DATA["rich"]).mean()
    assert table["before"].tolist() == pytest.approx(wanted.tolist(), abs=1e-3)


def trips_with(drive, **changes):
    """Of people who each have their own taste for driving."""
    values = utilities(DATA, np.repeat(drive, TRIPS)[:, None], 1)
    chosen = (values + np.random.default_rng(5).gumbel(size=values.shape)).argmax(axis=1)
    return long_log(long_table(DATA | {"chosen": chosen} | changes).query("open == 1"))


def test_a_constant_that_varies_is_not_upset_by_a_columns_origin():
    drive = 0.7 + 2 * np.random.default_rng(3).normal(size=PEOPLE)
    usual, later = (
        fitted(trips_with(drive, price=DATA["price"] + origin * (MODES == "car")), vary=["drive"])
        for origin in (0, 2019)
    )
    figures = [[*x.table.loc["money", ["mle", "se"]], *x.spread["se"]] for x in (usual, later)]
    assert figures[1] == pytest.approx(figures[0], rel=1e-2)
    assert later.checks["passed"].all()


def test_a_type_that_never_drives_has_no_estimate_of_its_taste():
    log = trips_with(np.where(np.arange(PEOPLE) % 4, 2.5, -50))
    found = fitted(log, types=2, vary=["drive"], shares=["rich"])
    assert np.isinf(found.types["se"]).tolist() == [False, False, False, True]
    assert np.isinf(found.table["se"]).tolist() == [True, False]
    assert "type 1's drive" in found.table.loc["drive", "note"]


def test_one_choice_each_cannot_tell_a_spread_from_its_centre():
    log = read({"episode": range(300), "action": 1 * (np.arange(300) % 5 > 0)}, state=[])
    found = birl.infer(log, "a*action", parameters=["a"], vary=["a"], draws=0)
    assert found.spread.loc["a", ["lower", "upper", "se"]].tolist() == [0, np.inf, np.inf]
    failed = set(found.checks.query("not passed")["check"])
    assert failed == {"differences settled"}  # and no misfit, since the reward is right


def test_the_range_of_a_prior_does_not_round_an_error_away(found):
    wide = fitted(long_log(OFFERED), parameters={"drive": None, "money": "Uniform(-1e11, 1e11)"})
    assert wide.table["se"].tolist() == pytest.approx(found.table["se"].tolist(), rel=1e-2)


def test_an_action_that_only_rows_with_no_weight_show_was_never_chosen():
    kept = (DATA["chosen"] != 1)[OFFERED["trip"]]
    note = fitted(long_log(OFFERED.assign(w=1.0 * kept), weight="w")).table.loc["drive", "note"]
    assert "never chose action 'car'" in note


def test_bins_keep_whole_numbers_and_set_missing_ones_apart():
    place, names = _binned(np.array([20190102, np.nan, 20190101]))
    assert np.array(names)[place].tolist() == ["20190102", "missing", "20190101"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "drive - lambda*price", "parameters": ["drive", "lambda"]}, "word of Python"),
        ({"types": 0}, "types must be a number of at least 1"),
        ({"types": 2.5}, "types must be a whole number"),
        ({"types": True}, "types must be"),
        ({"types": 2, "shares": ["rich >= 0"]}, "the same for everybody"),
        ({"types": 2, "shares": ["rich", "1 - rich"]}, "follows from the others"),
        ({"types": 2, "shares": ["price"]}, "before they choose"),
        ({"types": 2, "shares": ["rihc"]}, "'rihc'.*'rich'"),
        ({"shares": ["rich"]}, "give types=2"),
        ({"types": 2, "vary": []}, "must differ in something"),
        ({"vary": ["mony"]}, "'mony'.*'money'"),
        ({"vary": True}, "vary must list names"),
        ({"vary": {"money": "LogNormal"}}, "vary must list names"),
        ({"parameters": ["drive", "money", "price"]}, "name of a column"),
        ({"parameters": "drive, money"}, "cannot name a parameter"),
        ({"legal": "mode != 'car'"}, "row .* action 'car'"),
        ({"legal": "price < 1.5"}, "row .* legal forbids"),
        ({"legal": "price < money"}, "'money'"),
        ({"reward": "drive*(mode == 'Car') - money*price"}, "'Car'"),
        ({"reward": "drive - money*log(price - 2)"}, "row .*(finite|nan)"),
        ({"draws": -1}, "draws must be"),
        ({"discount": 10**400}, "discount must be"),
    ],
)
def test_refusals_of_a_fit(options, message):
    with pytest.raises(birl.InputError, match=message):
        fitted(long_log(OFFERED), **options)


def test_more_types_than_people():
    with pytest.raises(birl.InputError, match="types=3 is more than the log's 2 people"):
        fitted(long_log(OFFERED.query("person < 2")), types=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"prise": 1}}, "'prise'.*'price'"),
        ({"columns": {"price": "price*money"}}, "'money'"),
        ({"columns": {"rain": 1}}, "'rain', which nothing"),
        ({"columns": "price*2"}, "columns must map"),
        ({"columns": {"price": [1, 2]}}, "must be a number"),
        ({"columns": {"price": "log(price - 2)"}}, "row .*(finite|missing)"),
        ({"legal": "mode == 'train'"}, "row .* leaves no action"),
        ({"by": "mode"}, "write an outcome for each"),
        ({"by": "price"}, "not price"),
        ({"by": 3}, "by"),
        ({"over": 0}, "over must be"),
        ({"over": "logs"}, "'log'"),
        ({"over": "log", "start": "last"}, "Leave start= out"),
        ({"welfare": "mony"}, "'mony'.*'money'"),
        ({"welfare": "0*money"}, "it is 0"),
        ({"welfare": True}, "welfare"),
        ({"parameters": {"money": []}}, "A sweep takes"),
        ({"parameters": {"price": 2}}, "columns="),
        ({"parameters": {"money": "log(-money)"}}, "new value of 'money'"),
        ({"assume": "logit"}, "assume='logit'"),
        ({"outcomes": "mode == 'car'"}, "outcomes must map"),
        ({"outcomes": {"car": None}}, "outcome 'car'"),
        ({"reward": ["-price"]}, "reward"),
    ],
)
def test_refusals_of_a_what_if(found, options, message):
    with pytest.raises(birl.InputError, match=message):
        found.what_if(**{"outcomes": TRAIN} | options)
