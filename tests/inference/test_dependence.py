"""Decisions that are not independent, and the checks that say so."""

import machine
import numpy as np
import numpyro
import pandas as pd
import pytest
from machine import Sized, inferred, passed, read
from scipy import stats
from scipy.special import expit

import bayes_irl as birl
from bayes_irl.uncertainty.clusters import neighbours

Z = stats.norm.ppf(0.95)


def learner(seed, trials=300):
    """A Q-learner on two arms that pay alike."""
    rng, value, played = np.random.default_rng(seed), np.full(2, 0.5), []
    for _ in range(trials):
        played.append(arm := int(rng.random() < expit(5 * (value[1] - value[0]))))
        value[arm] += 0.3 * ((rng.random() < 0.5) - value[arm])
    return np.array(played)


def people(seed, count=10, each=40):
    """Their tastes are symmetric around 0."""
    rng = np.random.default_rng(seed)
    return (rng.random(count * each) < np.repeat(expit(rng.normal(size=count)), each)).astype(int)


def taste(played, **options):
    frame = {"episode": np.arange(len(played)), "action": played}
    log = read(frame | {"game": frame["episode"] // 40}, state=[], **options)
    return birl.infer(log, "taste*(action == 1)", parameters=["taste"], draws=0)


def misses(found):
    return abs(found.table["mle"].item()) > Z * found.table["se"].item()


@pytest.mark.parametrize("chooser", [learner, people])
def test_episodes_that_resemble_their_neighbours_widen_the_errors(chooser):
    fits = [taste(chooser(seed)) for seed in range(40)]
    assert np.mean([*map(misses, fits)]) <= 0.2
    assert np.mean(["Choices depend on the past" in x.table["note"].item() for x in fits]) >= 0.9


@pytest.mark.parametrize(("count", "directions"), [(12, 2), (40, 1), (300, 1), (2000, 6)])
def test_independent_episodes_are_seldom_joined(count, directions):
    """The scores are skewed, and of unequal sizes."""
    rng, joined = np.random.default_rng(0), []
    for _ in range(300):
        scores = (rng.exponential(size=(count, directions)) - 1) * rng.lognormal(size=(count, 1))
        found = neighbours(scores - scores.mean(axis=0), [np.arange(count)])
        joined.append(found.block.max() + 1 < count)
    assert np.mean(joined) <= 0.05


def test_named_clusters_are_named_and_left_out_whole():
    played = people(0)
    found = taste(played, cluster="game")
    assert "clustered by game" in " ".join(str(found).split())
    games = played.reshape(10, 40).sum(axis=1)
    others = (games.sum() - games) / 360
    wanted = games * np.log(others) + (40 - games) * np.log(1 - others)
    assert found.loo().loo_i.to_numpy() == pytest.approx(wanted, abs=0.01)


def test_three_single_decisions_are_three_episodes():
    found = taste(np.array([0, 1, 1]))
    assert "stretch" not in str(found)
    assert "3 episodes" in found.table["note"].item()


def test_a_poor_fit_fails_its_check_though_the_dynamics_are_uncertain():
    bonus = np.array([0, 0, -1.5, 0, 0, 0, 0, 0, 0, 0])
    found = inferred(read(Sized().frame(bonus=bonus)), model=None)
    assert not passed(found)["choices by state"]
    assert "The fit is poor where state is" in found.table.loc["wear", "note"]


@pytest.mark.parametrize("options", [{"horizon": 1, "discount": None}, {"discount": 0}])
def test_an_expert_who_does_not_look_ahead_needs_no_dynamics(options):
    frame = pd.DataFrame({"episode": np.arange(400) // 4, "state": np.arange(400) % 199})
    log = read(frame.assign(action=people(0, 400, 1)))
    found = inferred(log, model=None, **options)
    assert not found.checks["check"].isin(["uncovered", "noise in the dynamics"]).any()
    used = "100 of the log's 400 decisions" if "horizon" in options else "400 decisions"
    assert used in " ".join(str(found).split("\n\n")[0].split())


def test_a_program_that_says_nothing_of_the_dynamics_is_refused():
    def program(data):
        numpyro.deterministic("policy", machine.policy())

    with pytest.raises(birl.InputError, match="policy"):
        inferred(model=program)
