import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from small import HORIZON, MDP, UNIFORM, assert_one_answer, rewards, screened, simulated, typed

import bayes_irl as birl
from bayes_irl.results.verdicts import p_smaller

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def result():
    return screened(behavior=simulated(50, 1, UNIFORM), draws=100)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_takes_the_draws(result):
    import arviz as az
    import matplotlib

    matplotlib.use("agg")
    drawn = result.idata.posterior["noncompatibility"]
    assert dict(drawn.sizes) == {"chain": 4, "draw": 25, "reward": 3}
    summary = az.summary(result.idata, var_names=["noncompatibility"], round_to="none")
    np.testing.assert_allclose(summary["mean"].astype(float), drawn.mean(["chain", "draw"]))
    assert az.plot_forest(result.idata, var_names=["noncompatibility"]) is not None
    assert result.idata.observed_data["episode_length"].to_numpy().tolist() == [HORIZON] * 100
    assert result.idata.posterior_predictive["mean_return"].dims == ("chain", "draw", "reward")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_predictive_plot_has_no_empty_panel():
    """One reward has one mean, and every episode has the same length."""
    import arviz as az

    log = simulated()
    idata = screened(log, dict.fromkeys("abc", "action")).idata
    for group in (idata.observed_data, idata.posterior_predictive, idata.prior_predictive):
        assert list(group) == ["episode_return", "decisions"]
    logged = log.to_frame().groupby("episode")["action"].sum()
    assert sorted(idata.observed_data["episode_return"].sel(reward="a")) == sorted(logged)
    assert idata.observed_data["mean_return"].sel(reward="a") == pytest.approx(logged.mean())
    if hasattr(az, "plot_ppc"):  # ArviZ 1.x has none
        for axes in np.ravel(az.plot_ppc(idata, num_pp_samples=2)):
            assert all(np.ptp(y) > 0 for line in axes.lines if len(y := line.get_ydata()))


def test_compare_and_pac(result):
    assert result.compare("a", "b") + result.compare("b", "a") == 1
    with pytest.raises(birl.InputError, match="no reward 'z'"):
        result.compare("a", "z")
    pac, table = result.pac, result.table
    assert 0 < pac.epsilon_posterior < pac.epsilon_caty
    assert (pac.strict_caty, pac.lenient_caty) == (1 - pac.epsilon_caty, 1 + pac.epsilon_caty)
    passing = set(table.index[table["caty_best_ok"]])
    assert set(pac.accepted_strict_posterior) <= passing <= set(pac.accepted_lenient_posterior)


@pytest.mark.parametrize("length", [{"horizon": HORIZON}, {"horizon": None, "discount": 0.9}])
@pytest.mark.parametrize("scale", ["absolute", "relative"])
def test_losses_sum_to_the_shortfall_and_the_witness_is_optimal(length, scale):
    log = simulated(300)
    result = screened(log, model=MDP, scale=scale, **length)
    counts = result.coverage["decisions"].to_numpy().reshape(3, 2)
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    exact = birl.noncompatibility(MDP, frequencies, rewards(), scale=scale, **length)
    for name, form in rewards().items():
        why = result.explain(name)
        assert why.losses["loss"].sum() == pytest.approx(exact[name], rel=0.01, abs=0.005)
        witness = np.eye(2)[why.witness["action"].to_numpy(int)].reshape(-1, 3, 2).squeeze()
        assert birl.noncompatibility(MDP, witness, {name: form}, **length).item() == 0


def test_a_log_that_hides_a_state_fails_the_checks():
    """Each episode repeats its first action, which a policy of the state alone cannot."""
    log = typed([[(0, 0), (1, 0), (0, 0), (1, 0)]] * 9 + [[(0, 1)] * 40], 30, terminated=True)
    result = birl.screen(log, {"r": "action"}, discount=0.7, threshold=1, draws=24)
    failed = result.checks.query("not passed").set_index("check")
    assert failed.loc["return", "value"] < failed.loc["return", "low"]
    assert failed.loc["return", "message"] in result.table.loc["r", "note"]
    assert "mixing" in failed.index


def test_a_heavy_prior_and_few_draws_are_reported():
    """The expert always picks the action that pays, and 100 pseudo-counts say otherwise."""
    log = simulated(100, policy=np.eye(2)[[1, 1, 1]])
    model = birl.DirichletModel(1, 100, policy_by_stage=False)
    result = screened(log, dict.fromkeys("abc", "action"), model=model, draws=4)
    assert {"prior", "agreement", "monte carlo"} <= set(result.checks.query("not passed")["check"])


@pytest.mark.slow
def test_following_the_advice_reaches_epsilon(result):
    goal = result.pac.epsilon_posterior / 2
    advice = result.more_episodes(epsilon=goal)
    assert 200 <= advice.expert_episodes <= 1200 < advice.theorem.expert_episodes
    behavior = simulated(50 + advice.behavior_episodes, 1, UNIFORM)
    longer = screened(simulated(100 + advice.expert_episodes), behavior=behavior, draws=100)
    assert longer.pac.epsilon_posterior < 1.2 * goal
    assert result.more_episodes(epsilon=100).expert_episodes == 0


def test_names_stay_text_and_lines_stay_short():
    forms = dict(zip(["<script>", "long " * 30, 7], rewards().values(), strict=True))
    result = screened(forms=forms)
    assert max(map(len, str(result).splitlines())) <= 80
    assert "<script>" in str(result)
    assert "<script>" not in result._repr_html_()
    assert result.table.index.tolist() == list(forms)


def test_a_saved_result_comes_back_whole(tmp_path):
    frame = simulated().to_frame().assign(day=pd.Timestamp("2020-01-02"))
    frame["state"] = frame["state"].map(["007", "NA", "é/1"].__getitem__)
    log = birl.read_log(frame, state=["state", "day"], terminated=False)
    forms = {"NA": "action", 7: "state == '007'", ("a", 1): "0"}
    result = screened(log, forms, suboptimality=(0, np.inf))
    for _ in range(2):  # the second time, over the file that was just loaded
        result.save(tmp_path / "result.nc")
        loaded = birl.load(tmp_path / "result.nc")
    for part in ("table", "checks", "coverage"):
        pd.testing.assert_frame_equal(getattr(loaded, part), getattr(result, part))
    pd.testing.assert_frame_equal(loaded.explain(7).losses, result.explain(7).losses)
    assert loaded.pac.equals(result.pac)
    assert loaded.idata.posterior.equals(result.idata.posterior)
    assert (loaded.settings, str(loaded)) == (result.settings, str(result))
    with pytest.raises(birl.InputError, match="needs the logs"):
        loaded.more_episodes(7)


def test_an_interrupted_save_leaves_the_old_file(result, tmp_path, monkeypatch):
    path = tmp_path / "result.nc"
    result.save(path)
    before = path.read_bytes()

    def interrupted(draft, content):
        draft.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        result.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_files_that_cannot_be_used_are_named(result, tmp_path):
    path = tmp_path / "result.nc"
    with pytest.raises(birl.InputError, match="no such file"):
        birl.load(path)
    with pytest.raises(birl.InputError, match="cannot be written"):
        result.save(tmp_path / "missing" / "result.nc")
    path.write_bytes((SAMPLES / "version_1.nc").read_bytes()[:5000])
    with pytest.raises(birl.InputError, match="not a whole result"):
        birl.load(path)
    xr.DataTree(xr.Dataset(attrs={"format_version": 99})).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(birl.InputError, match="Upgrade"):
        birl.load(path)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("sample", ["version_1", "version_1_estimate"])
def test_a_version_1_file_opens_whole(tmp_path, sample, again):
    """Each release wrote one sample and its figures. Never write them again."""
    result = birl.load(SAMPLES / f"{sample}.nc")
    if again:
        result.save(tmp_path / "again.nc")
        result = birl.load(tmp_path / "again.nc")
    kept, names = json.loads((SAMPLES / f"{sample}.json").read_text()), result.table.index
    plain = result.idata.posterior["plain"]  # from which these files' probabilities came
    share = (plain <= result.settings.threshold).mean(["chain", "draw"]).to_numpy()
    assert (
        result.table.assign(p_compatible=share)[list(kept["table"])].to_dict("list")
        == kept["table"]
    )
    assert p_smaller(plain[..., 0].data.ravel(), plain[..., 1].data.ravel()) == kept["compare"]
    assert_one_answer(result)
    assert result.pac.epsilon_posterior == kept["epsilon_posterior"]
    assert result.checks["check"].tolist() == kept["checks"]
    assert result.explain(names[0]).shortfall == pytest.approx(kept["shortfall"])
    options = {"version_1": (HORIZON, "return"), "version_1_estimate": (None, birl.Entropy(0.5))}
    assert (result.settings.horizon, result.settings.objective) == options[sample]
    assert again or "<html" in result.report()


def test_the_first_releases_file_gets_the_estimate_that_the_docs_state():
    table = birl.load(SAMPLES / "version_1.nc").table
    floor = xr.load_datatree(SAMPLES / "version_1.nc", engine="h5netcdf")["guard"]["floor"]
    halfway = (np.median(floor.clip(0), axis=0) + table["posterior"]) / 2
    np.testing.assert_allclose(table["estimate"], halfway.clip(table["lower"], table["upper"]))
