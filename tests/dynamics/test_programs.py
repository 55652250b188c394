import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro import handlers
from scipy import stats

import bayes_irl as birl
from models import dirichlet

MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
POLICY = np.array([[0.8, 0.2], [0.3, 0.7], [0.5, 0.5]])
REWARDS = dict(zip("abc", np.random.default_rng(0).random((3, 3, 2)), strict=True))
LOG = MDP.simulate(POLICY, episodes=30, horizon=4)
ASKED = {"horizon": 4, "threshold": 0.5}


def recording(**sites):
    def program(data):
        for name, value in sites.items():
            numpyro.deterministic(name, value)

    return program


def leaning(data):
    """The same chance of action 0 in every state."""
    lean = numpyro.sample("lean", dist.Uniform())
    numpyro.deterministic("policy", jnp.stack([lean, 1 - lean]) * np.ones((3, 1)))


def small_log(rows, **options):
    columns = ["episode", "state", "action", "next", "done"]
    frame = pd.DataFrame(rows, columns=columns)
    return birl.read_log(frame, next_state="next", terminated="done", **options)


def chances(posterior):
    drawn = posterior.sample()["transitions"].mean(["chain", "draw"]).to_numpy()
    return dict(zip(posterior.entries.itertuples(index=False, name=None), drawn, strict=True))


@pytest.fixture(scope="module")
def by_nuts():
    return birl.screen(LOG, REWARDS, model=dirichlet.program, **ASKED)


def test_nuts_agrees_with_the_conjugate_sampler(by_nuts):
    model = birl.DirichletModel(concentration=1, policy_concentration=1, policy_by_stage=False)
    conjugate = birl.screen(LOG, REWARDS, model=model, **ASKED)
    ours, theirs = (r.idata.posterior["plain"].to_numpy() for r in (by_nuts, conjugate))
    for reward in range(3):
        for moment in (lambda c: c, np.square):
            one, other = moment(ours[..., reward]), moment(theirs[..., reward])
            error = np.sqrt(one.var() / az.ess(one, method="mean") + other.var() / other.size)
            assert abs(one.mean() - other.mean()) < 4 * error
    columns = ["caty_best", "caty_worst", "certified_lower", "certified_upper"]
    pd.testing.assert_frame_equal(by_nuts.table[columns], conjugate.table[columns])
    assert "sampler" not in by_nuts.checks.query("not passed")["check"].tolist()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_groups_survive_a_file(by_nuts, tmp_path):
    by_nuts.save(tmp_path / "result.nc")
    idata = birl.load(tmp_path / "result.nc").idata
    for group in (idata.posterior, idata.prior):
        assert group["transitions"].dims == ("chain", "draw", "state", "action", "next_state")
    assert idata.sample_stats["diverging"].dtype == bool
    assert idata.sample_stats["diverging"].shape == (4, 250)
    for group in (idata.prior_predictive, idata.posterior_predictive):
        assert (group["decisions"].sum("action") == np.bincount(LOG.state)).all()
        assert (group["arrivals"].sum("outcome") == np.bincount(LOG.action)).all()
    assert not idata.posterior_predictive["mean_return"].isnull().any()
    spread = [
        g["decisions"].std(["chain", "draw"]).mean()
        for g in (idata.prior_predictive, idata.posterior_predictive)
    ]
    assert spread[0] > 2 * spread[1]
    ranking = az.compare({"fresh": by_nuts.idata, "loaded": idata})
    assert np.allclose(ranking["elpd_diff"], 0)


def test_what_a_program_records_is_trusted():
    program = recording(transitions=MDP.transitions, policy=POLICY, start=MDP.start)
    table = birl.screen(LOG, REWARDS, model=program, draws=20, **ASKED).table
    exact = birl.noncompatibility(MDP, POLICY, REWARDS, horizon=4)
    for column in ("lower", "posterior", "upper"):
        np.testing.assert_allclose(table[column], exact)


def test_the_default_model_gives_the_rest():
    own, default = (birl.fit(LOG, model=m, draws=4) for m in (recording(policy=POLICY), None))
    np.testing.assert_allclose(own.sample()["policy"][0, 0], POLICY)
    np.testing.assert_array_equal(own.sample()["transitions"], default.sample()["transitions"])


def test_a_bad_run_of_nuts_is_in_the_note():
    def narrow(data):
        """So sharp that, with no warmup, every step overshoots."""
        odds = numpyro.sample("odds", dist.Normal(0, 1e-6))
        numpyro.deterministic("policy", jnp.stack([odds**2, 1]) / (1 + odds**2) * np.ones((3, 1)))

    result = birl.screen(LOG, REWARDS, model=birl.Program(narrow, warmup=0), draws=20, **ASKED)
    for words in ("diverged in 1,000 of 1,000", "R-hat", "effective sample size"):
        assert result.table["note"].str.contains(words).all()
    assert result.idata.sample_stats["diverging"].all()


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        (lambda lean: lean, []),
        (lambda lean: lean + (np.arange(400) < 100) * 0.1, ["R-hat", "effective sample size"]),
        (lambda lean: lean[:40], ["effective sample size"]),
    ],
)
def test_draws_of_ones_own_are_used_and_checked(change, faults):
    lean = change(np.random.default_rng(0).uniform(0.4, 0.5, 400))
    fit = birl.fit(LOG, model=birl.Program(leaning, samples={"lean": lean}), draws=400)
    np.testing.assert_allclose(np.unique(fit.sample()["policy"][..., 0, 0]), np.unique(lean))
    assert all(any(words in note for note in fit.notes) for words in faults)
    assert bool(fit.notes) == bool(faults)


def test_latent_sites_are_labelled_and_the_prior_is_drawn():
    def program(data):
        with numpyro.plate("state", 2):
            lean = numpyro.sample("by/place", dist.Uniform())
        with numpyro.plate("reward", 3):
            numpyro.sample("spare", dist.Uniform())
        numpyro.deterministic("policy", jnp.stack([lean, 1 - lean], axis=1))

    log = small_log([(0, "007", "go", "NA", False), (0, "NA", "stay", "NA", False)])
    samples = {"by/place": np.full((4, 2), 0.3), "spare": np.full((4, 3), 0.3)}
    idata = birl.fit(log, model=birl.Program(program, samples=samples), draws=4).idata
    assert idata.posterior["by.place"]["state"].to_numpy().tolist() == ["007", "NA"]
    assert idata.posterior["spare"].dims == ("chain", "draw", "spare_dim_0")
    assert stats.kstest(idata.prior["by.place"].to_numpy().ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("dims", [("state", "action"), ("place", "move")])
def test_labelled_draws_are_matched_by_label(dims):
    def program(data):
        numpyro.sample("policy", dist.Dirichlet(np.ones((2, 2))))

    def policy(drawn):
        model = birl.Program(program, samples=xr.Dataset({"policy": drawn}))
        return birl.fit(log, model=model, draws=4).sample()["policy"][0, 0].to_numpy()

    log = small_log([(0, "high", "go", "low", False), (0, "low", "stay", "low", False)])
    table, labels = np.array([[0.9, 0.1], [0.3, 0.7]]), (["high", "low"], ["go", "stay"])
    drawn = xr.DataArray(table, list(zip(dims, labels, strict=True))).expand_dims(draw=4, chain=1)
    np.testing.assert_allclose(policy(drawn[..., ::-1, ::-1]), table)
    np.testing.assert_allclose(policy(drawn.drop_vars(dims)), table)
    if dims[0] == "state":
        np.testing.assert_allclose(policy(drawn.transpose()), table)
    with pytest.raises(birl.InputError, match="'mid'"):
        policy(drawn.assign_coords({dims[0]: ["high", "mid"]}))


def test_a_param_is_refused_unless_its_value_is_given():
    def program(data):
        lean = numpyro.param("lean", 0.5)
        numpyro.deterministic("policy", jnp.array([[lean, 1 - lean]] * 3))

    with pytest.raises(birl.InputError, match=r"numpyro\.param 'lean'"):
        birl.fit(LOG, model=program)
    fit = birl.fit(LOG, model=handlers.substitute(program, {"lean": 0.25}), draws=4)
    assert (fit.sample()["policy"][..., 0] == 0.25).all()


def test_a_program_sees_episodes_and_stages_and_may_mind_the_stage():
    staged = np.eye(2)[[[0, 0, 0], [1, 1, 1], [0, 1, 0], [1, 0, 1]]]
    log = MDP.simulate(staged, episodes=30, horizon=4)

    def program(data):
        made = np.zeros((data.horizon, 3, 2))
        np.add.at(made, (data.expert.stage, data.expert.state, data.expert.action), 1)
        assert np.bincount(data.expert.episode).tolist() == [4] * len(data.episodes)
        numpyro.deterministic("policy", made / made.sum(axis=2, keepdims=True))
        numpyro.deterministic("transitions", MDP.transitions)
        numpyro.deterministic("start", MDP.start)

    table = birl.screen(log, REWARDS, model=program, draws=4, **ASKED).table
    exact = birl.noncompatibility(MDP, staged, REWARDS, horizon=4)
    np.testing.assert_allclose(table["posterior"], exact)


def test_an_improper_prior_has_no_prior_groups():
    def program(data):
        lean = numpyro.sample("lean", dist.ImproperUniform(dist.constraints.unit_interval, (), ()))
        numpyro.deterministic("policy", [[lean, 1 - lean]] * 3)  # a plain list will do

    idata = birl.fit(LOG, model=birl.Program(program, samples={"lean": [0.3]}), draws=4).idata
    assert (idata.posterior["lean"] == 0.3).all()
    assert not hasattr(idata, "prior")


def test_slots_add_up_and_endings_are_told_apart():
    log = small_log([(0, "a", 0, "b", False), (0, "b", 0, "b", True)])
    sites = {
        "transitions": np.array([[[0.25, 0.25, 0.5]], [[0.1, 0.2, 0.7]]]),
        "successors": np.array([[[1, 1, 0]], [[0, 1, 1]]]),
    }
    with pytest.raises(birl.InputError, match="both end and go on in state 'b'"):
        birl.fit(log, model=recording(**sites))
    endings = np.array([[[0, 0, 0]], [[0, 0, 1]]])
    found = chances(birl.fit(log, model=recording(**sites, endings=endings), draws=4))
    expected = {("a", 0, "a"): 0.5, ("a", 0, "b"): 0.5, ("b", 0, "a"): 0.1, ("b", 0, "b"): 0.2}
    assert found == pytest.approx(expected | {("b", 0, "b (end)"): 0.7})


def test_dense_rows_end_where_the_log_does():
    named = small_log([(0, "a", 0, "a", False), (0, "a", 0, "b", True)])
    table = np.array([[[0.6, 0.4]], [[np.nan, np.nan]]])  # no decision is made in b
    found = chances(birl.fit(named, model=recording(transitions=table), draws=4))
    assert found["a", 0, "b (end)"] == pytest.approx(0.4)

    unnamed = small_log([(0, "a", 0, "a", False), (0, "a", 0, None, True)])
    found = chances(birl.fit(unnamed, model=recording(transitions=table[:1]), draws=4))
    assert found == pytest.approx({("a", 0, "a"): 0.6, ("a", 0, "(end)"): 0.4})
    with pytest.raises(birl.InputError, match="last column"):
        birl.fit(unnamed, model=recording(transitions=np.ones((1, 1, 1))))


def test_a_model_that_the_log_contradicts_is_said():
    stay = np.broadcast_to(np.eye(3)[:, None], (3, 2, 3))
    moved = np.count_nonzero(LOG.state != LOG.next_state)
    notes = birl.fit(LOG, model=recording(transitions=stay, policy=np.eye(2)[[0, 0, 0]])).notes
    assert f"{moved} of the logged transitions" in notes[0]
    assert f"{LOG.action.sum()} of the logged decisions" in notes[1]


def test_float32_thirds_are_accepted():
    thirds = np.full((3, 2, 3), 1 / 3, np.float32)
    found = chances(birl.fit(LOG, model=recording(transitions=thirds), draws=4))
    assert list(found.values()) == pytest.approx([1 / 3] * 18, rel=1e-12)


def observing(data):
    numpyro.sample("policy", dist.Normal(), obs=1.0)


def discrete(data):
    numpyro.sample("coin", dist.Bernoulli(0.5))


def misspelt(data):
    return data.stats


def branching(data):
    lean = numpyro.sample("lean", dist.Uniform())
    numpyro.deterministic("policy", POLICY if lean > 0.5 else 1 - POLICY)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (recording(transitions=np.full((3, 2, 4), 0.25)), r"shape \(3, 2, 4\).*\(3, 2, 3\)"),
        (recording(policy=POLICY.T), r"policy has shape \(2, 3\)"),
        (recording(start=1.0), r"start has shape \(\)"),
        (recording(policy=[[1, 0], [0.6, 0.5], [1, 0]]), "policy, state 1: the sum is 1.1"),
        (recording(policy=[[1, 0], [1, 0], [2, -1]]), "state 2: a probability is negative"),
        (recording(transitions=MDP.transitions * np.nan), "state 0, action 0: the sum is nan"),
        (
            recording(transitions=np.ones((3, 2, 1)), successors=np.full((3, 2, 1), 3)),
            "no position",
        ),
        (recording(transitions=np.ones((3, 2, 1)), successors=np.full((3, 2, 1), -1)), "no logged"),
        (recording(transition=MDP.transitions), "records none of the sites"),
        (recording(policy=POLICY, best=1.0), "has its own 'best'"),
        (observing, "is observed"),
        (discrete, "discrete site 'coin'"),
        (misspelt, r"misspelt: AttributeError in test_programs.py, line \d+"),
        (branching, "use jax.numpy"),
        (lambda: None, r"called as program\(data\)"),
        (birl.Program(leaning, samples={"other": [0.5]}), "no draws of the latent site 'lean'"),
        (birl.Program(leaning, samples={"lean": np.ones((4, 5))}), r"shape \(4, 5\)"),
        (birl.Program(leaning, samples={"lean": [0.5, 1.5]}), "a probability is negative"),
        (birl.Program(leaning, samples=[0.5]), "samples must be"),
        (birl.DirichletModel, "with the brackets"),
        ("program.py", "not str"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(birl.InputError, match=message):
        birl.fit(LOG, model=model, draws=4)


def test_an_illegal_action_is_refused():
    log = MDP.simulate(np.eye(2)[[0, 0, 0]], episodes=5, horizon=4)
    with pytest.raises(birl.InputError, match="state 2, action 1: it is illegal"):
        birl.fit(log, legal="state < 2 or action == 0", model=recording(policy=POLICY))


@pytest.mark.parametrize("setting", [{"warmup": -1}, {"target_accept": 1}, {"dense_mass": "yes"}])
def test_settings_are_checked(setting):
    with pytest.raises(birl.InputError, match=next(iter(setting))):
        birl.Program(leaning, **setting)
