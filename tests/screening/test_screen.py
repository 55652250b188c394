import os
import signal
import threading
import time
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated

import bayes_irl as birl
from bayes_irl._util import compiled

seeds = st.integers(0, 2**16)
CATY = ["caty_best", "caty_worst"]
few = settings(max_examples=6)


@few
@given(seeds, st.sampled_from([(0, 0), (0.3, 0.8), (0.5, np.inf)]))
def test_best_and_worst_enclose_every_draw(seed, allowed):
    result = screened(simulated(4, seed), rewards(seed), suboptimality=allowed, seed=seed)
    drawn, table = result.idata.posterior, result.table
    assert (drawn["best"] >= 0).all()
    assert (drawn["best"] <= drawn["plain"]).all()
    assert (drawn["plain"] <= drawn["worst"]).all()
    gap = (drawn["optimal_return"] - drawn["expert_return"]).to_numpy()
    np.testing.assert_allclose(drawn["plain"], abs(gap - gap.clip(*allowed)), atol=1e-9)
    assert (table["lower"] <= table["upper"]).all()


def test_draws_in_float32_give_the_same_table(monkeypatch):
    exact = screened().table
    monkeypatch.setattr("bayes_irl.screening.solver._FLOAT32_PRODUCTS", 0)
    quick = screened().table
    assert (quick["posterior"] != exact["posterior"]).any()
    columns = ["estimate", "lower", "upper", "posterior", "posterior_best", "posterior_worst"]
    pd.testing.assert_frame_equal(quick[columns], exact[columns], rtol=1e-4)


@pytest.mark.parametrize("length", [{"horizon": HORIZON}, {"horizon": None, "discount": 0.9}])
def test_vectorised_draws_give_the_same_table(monkeypatch, length):
    """As on a GPU. One thread, since two batched calls of LAPACK at once can deadlock."""
    plain = screened(**length).table
    monkeypatch.setattr("bayes_irl.screening.draws.device_width", lambda _: 4)
    monkeypatch.setattr("bayes_irl.uncertainty.draws.threads", lambda: 1)
    pd.testing.assert_frame_equal(screened(**length).table, plain, rtol=1e-6)


def test_best_and_worst_send_an_uncovered_pair_to_the_extremes():
    """Against dense extended value iteration, in each draw. Action 1 is never played in state 2."""
    options = {"horizon": HORIZON, "model": birl.DirichletModel(1, 1), "draws": 4}
    models = birl.fit(simulated(), **options).sample().isel(draw=0)
    drawn = screened(**options).idata.posterior.isel(draw=0)
    moves, start = models["transitions"].to_numpy().reshape(4, 3, 2, 3), models["start"].to_numpy()
    for case, extreme in (("best", np.min), ("worst", np.max)):
        for name, reward in rewards().items():
            value = np.zeros((4, 3))
            for _ in range(HORIZON):
                ahead = np.einsum("dsat,dt->dsa", moves, value)
                ahead[:, 2, 1] = extreme(value, axis=1)
                value = (reward + ahead).max(axis=2)
            own = drawn.sel(reward=name)
            expected = np.maximum((start * value).sum(axis=1) - own["expert_return"], 0)
            np.testing.assert_allclose(own[case], expected, atol=1e-9)
    assert (drawn["best"] < drawn["worst"]).any()


@few
@given(seeds, st.permutations("xyz"), st.permutations("abc"))
def test_labels_and_orders_change_no_caty_estimate(seed, labels, order):
    log, forms = simulated(6, seed), rewards(seed)
    frame = log.to_frame().sample(frac=1, random_state=seed)
    frame[["state", "next_state"]] = frame[["state", "next_state"]].map(labels.__getitem__)
    declared = {"states": sorted(labels), "actions": [0, 1]}
    other = birl.read_log(frame, step="step", next_state="next_state", terminated=False, **declared)
    moved = {name: forms[name][np.argsort(labels)] for name in order}
    expected = screened(log, forms, draws=4).table.loc[list(order), CATY]
    pd.testing.assert_frame_equal(screened(other, moved, draws=4).table[CATY], expected)


@few
@given(seeds, st.sampled_from([1e-9, 0.3, 1e9]))
def test_c_scales_with_the_reward_unless_it_is_relative(seed, factor):
    form = rewards(seed)["a"]
    forms = {"one": form, "scaled": factor * form, "shifted": form + 5}
    columns = ["lower", "upper", "posterior", *CATY, "certified_lower", "certified_upper"]
    for scale, expected in (("absolute", factor), ("relative", 1)):
        found = screened(simulated(seed=seed), forms, scale=scale).table[columns].to_numpy()
        np.testing.assert_allclose(found[1] / expected, found[0], rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(found[2], found[0], rtol=1e-6, atol=1e-9)


def test_the_seed_alone_fixes_the_result():
    first, again, other = (screened(seed=seed).table for seed in (3, 3, 4))
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    assert (first["posterior"] != other["posterior"]).all()
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": HORIZON},
        {"horizon": HORIZON, "discount": 0.5, "scale": "relative", "suboptimality": (0.6, 0.7)},
        {"horizon": None, "discount": 0.9},
        {"horizon": HORIZON, "model": MDP},
        {"horizon": HORIZON, "model": birl.DirichletModel(None, None, None, True, True)},
    ],
)
def test_every_estimate_meets_the_truth_on_a_long_log(options):
    known = {key: value for key, value in options.items() if key != "model"}
    truth = birl.noncompatibility(MDP, POLICY, rewards(), **known)
    result = screened(simulated(40_000), behavior=simulated(20_000, 1, UNIFORM), **options)
    table = result.table
    short = screened(simulated(400), behavior=simulated(200, 1, UNIFORM), **options)
    spread, before = (
        found.idata.posterior["plain"].std(["chain", "draw"]).to_numpy()
        for found in (result, short)
    )
    assert spread.sum() < before.sum() / 5  # 100 times the episodes should give a tenth
    for column in ("lower", "upper", "posterior", *CATY):
        assert (abs(table[column] - truth) <= 8 * spread + 1e-9).all()
    assert (table["certified_lower"] <= truth).all()
    assert (truth <= table["certified_upper"]).all()
    assert result.checks.query("check != 'monte carlo'")["passed"].all()


def test_new_rewards_of_the_same_shape_compile_nothing(caplog):
    screened()
    with jax.log_compiles():
        screened(forms=rewards(5), threshold=2, discount=0.8)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(np.zeros(7))
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("length", [{"horizon": HORIZON}, {"horizon": None, "discount": 0.9}])
def test_compiled_calls_and_transfers_grow_with_the_batches_alone(monkeypatch, length):
    """What stands in for a GPU: each call, and each array that crosses, would make it wait."""
    counts, program, put = Counter(), compiled._program, jax.device_put

    def counted(*key):
        def run(*arguments):
            counts["calls"] += 1
            counts["bytes in"] += sum(
                leaf.nbytes for leaf in jax.tree.leaves(arguments) if isinstance(leaf, np.ndarray)
            )
            return program(*key)(*arguments)

        return run

    def transfers(draws):
        counts.clear()
        screened(draws=draws, **length)
        return counts.copy()

    screened(**length)
    monkeypatch.setattr(compiled, "_program", counted)
    monkeypatch.setattr(jax, "device_put", lambda *given: counts.update(["puts"]) or put(*given))
    monkeypatch.setattr("bayes_irl.uncertainty.draws.threads", lambda: 2)
    monkeypatch.setattr("bayes_irl.uncertainty.draws._BATCH_SECONDS", np.inf)
    few, many = transfers(400), transfers(2000)
    assert many["calls"] < 2000 / 2
    assert many["calls"] - few["calls"] <= 2 * 1600 / 50  # two maps, in batches of up to 64
    assert (many["puts"], many["bytes in"]) == (few["puts"], few["bytes in"])


def test_the_users_jax_settings_change_nothing():
    expected = screened(horizon=None, discount=0.9).table
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.default_prng_impl("rbg"),
        jax.transfer_guard("disallow"),
    ):
        found = screened(horizon=None, discount=0.9).table
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_a_handful_of_draws_gives_no_narrower_an_interval_than_delta_needs():
    handful, enough = (screened(draws=draws).table for draws in (4, 20))
    pd.testing.assert_frame_equal(handful[["lower", "upper"]], enough[["lower", "upper"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "horizon"),
        ({"horizon": 2.5}, "whole number"),
        ({"discount": 1.1}, "discount"),
        ({"threshold": np.nan}, "threshold"),
        ({"delta": 0.95}, "probability of error"),
        ({"delta": 1e-6, "draws": 1000}, "999,999 draws"),
        ({"suboptimality": (2, 1)}, "suboptimality"),
        ({"suboptimality": [0, [1]]}, "suboptimality"),
        ({"uncovered": "bounds"}, "Did you mean 'bound'"),
        ({"behavior": pd.DataFrame()}, "read_log"),
        ({"model": "dirichlet"}, "model must be"),
        ({"executor": 2}, "executor"),
        ({"horizon": 10**12}, "100,000"),
        ({"model": birl.DirichletModel(support="next_state == 0")}, "outside the support"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(birl.InputError, match=message):
        screened(**options)


@pytest.mark.slow
def test_dask_gives_the_same_draws_though_a_worker_is_killed():
    from distributed import Client, LocalCluster

    expected = screened(draws=80).idata.posterior
    place = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **place) as cluster,
        Client(cluster) as client,
    ):
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            for _ in range(6000):
                if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                    os.kill(pids[busy[0]], getattr(signal, "SIGKILL", signal.SIGTERM))
                    return killed.append(busy[0])
                time.sleep(0.01)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        found = screened(draws=80, executor=client.get_executor()).idata.posterior
        killer.join()
    assert killed
    assert found.equals(expected)
