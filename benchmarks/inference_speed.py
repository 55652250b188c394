"""`infer` beside econirl, xlogit and a hand-written NumPyro program, and how it scales.

    pip install econirl xlogit icu-sepsis
    python benchmarks/inference_speed.py [buses electricity few many million icu] --logs FOLDER

FOLDER holds bus_engines.csv and electricity_long.csv, at any depth. Each fit runs in a fresh
process with no compile cache. Times start after the imports, and CPU seconds are in brackets.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from speed import apart, icu_model, peak_gigabytes, serve

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import experts

import bayes_irl as birl

COST = "-theta*state/1000*(decision == 0) - rc*(decision == 1)"
TASTES = ["pf", "cl", "loc", "wk", "tod", "seas"]
LONG = {"action": "choice", "alternative": "alt", "step": "chid", "state": [], "terminated": False}


def clocked(fit, runs=1):
    """What the fit says of itself, and the time of each run."""
    birl.infer, birl.read_log  # noqa: B018  (they load on first use)
    times = []
    for _ in range(runs):
        start, cpu, said = time.perf_counter(), time.process_time(), fit()
        times.append(f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f})")
    return f"{said}; {', then '.join(times)}; {peak_gigabytes():.2f} GB"


def rusts_transitions():
    transitions, level = np.zeros((90, 2, 90)), np.arange(90)
    for step, count in enumerate((1682, 2555, 55)):
        transitions[level, 0, np.minimum(level + step, 89)] += count / 4292
        transitions[:, 1, step] += count / 4292
    return transitions


def econirl(path):
    from econirl.datasets import rust_bus_reward_spec
    from econirl.estimators import NFXP

    def fit():
        estimator = NFXP(n_states=90, discount=0.9999, utility=rust_bus_reward_spec(90))
        columns = {"state": "state", "action": "decision", "id": "Bus_ID"}
        frame, transitions = pd.read_csv(path).query("group == 4"), rusts_transitions()
        found = estimator.fit(frame, transitions=transitions.swapaxes(0, 1), **columns)
        return f"rc {found.params_['replacement_cost']:.3f}"

    return clocked(fit, 2)


def buses(path, draws):
    def fit():
        columns = {"episode": "Bus_ID", "step": "period", "action": "decision"}
        log = birl.read_log(path, terminated=False, where="group == 4", **columns)
        model = birl.MDP(rusts_transitions(), np.arange(90) == 0)
        options = {"parameters": ["theta", "rc"], "discount": 0.9999, "progress": False}
        found = birl.infer(log, COST, model=model, draws=draws, **options)
        if draws:
            found.what_if({"engines": "decision"}, parameters={"rc": "rc/2"}, over="long-run")
        return f"rc {found.table.loc['rc', 'mle']:.3f}"

    return clocked(fit, 2)


def xlogit(path, columns, draws):
    from xlogit import MixedLogit, MultinomialLogit

    def fit():
        frame, model = pd.read_csv(path), MixedLogit() if draws else MultinomialLogit()
        given = {"ids": frame["chid"], "alts": frame["alt"], "varnames": columns, "verbose": 0}
        if draws:
            given |= {
                "panels": frame["id"],
                "randvars": dict.fromkeys(columns, "n"),
                "n_draws": draws,
            }
        model.fit(frame[columns], frame["choice"], **given)
        return f"log-likelihood {model.loglikelihood:,.2f}"

    return clocked(fit)


def static(path, columns, vary):
    def fit():
        log = birl.read_log(path, covariates=columns, episode="id" if vary else None, **LONG)
        names, reward = [f"b_{x}" for x in columns], " + ".join(f"b_{x}*{x}" for x in columns)
        found = birl.infer(log, reward, parameters=names, vary=names if vary else None, draws=0)
        return f"log-likelihood {found.log_likelihood:,.2f}"

    return clocked(fit)


def write_choices(path, decisions):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(decisions, 4, 4)).round(3)
    chosen = (x @ [1, -0.5, 0.25, 0] + rng.gumbel(size=(decisions, 4))).argmax(axis=1)
    chid, alt = np.indices((decisions, 4)).reshape(2, -1)
    frame = pd.DataFrame(x.reshape(-1, 4), columns=TASTES[:4])
    frame.assign(chid=chid, alt=alt, choice=1 * (alt == chosen[chid])).to_csv(path, index=False)


FOUR = {"theta": 0.3, "rc": 4.0, "fix": 2.5, "shame": 0.8}
SPREADS = np.array([0.08, 0.8, 0.5, 0.3])


def features():
    """Over (state, action, parameter), for the machine with repairs."""
    state, action = np.indices((12, 3))
    return -np.stack(
        [state * (action == 0), action == 1, action == 2, (state > 4) * (action == 0)], axis=-1
    )


def people(count, length):
    """Simulated people with four normal coefficients each."""
    world, rng, frames = experts.WORLDS["repairs"], np.random.default_rng(0), []
    world = replace(world, reward=lambda _, **theta: features() @ [*theta.values()], length=length)
    values = [*FOUR.values()] + SPREADS * rng.normal(size=(count, 4))
    plans = np.array(
        [experts.Experts(world).plan(dict(zip(FOUR, own, strict=True)))[0] for own in values]
    )
    state = np.zeros(count, int)
    for step in range(length):
        action = (plans[range(count), state].cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
        frames.append(
            pd.DataFrame({"episode": range(count), "step": step, "state": state, "action": action})
        )
        state = (world.moves[state, action].cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    return world, pd.concat(frames)


def varying(count, length, draws):
    world, frame = people(count, length)

    def fit():
        log = birl.read_log(frame, step="step", terminated=False)
        reward = f"{world.formula} - shame*(state > 4)*(action == 0)"
        options = {"discount": world.discount, "model": world.mdp, "progress": False}
        found = birl.infer(log, reward, parameters=[*FOUR], vary=[*FOUR], draws=draws, **options)
        column = "median" if draws else "mle"
        centres, spreads = (x[column].round(2).tolist() for x in (found.table, found.spread))
        return f"centres {centres}, spreads {spreads}"

    return clocked(fit)


def by_hand(count, length, draws):
    """NUTS with NumPyro's defaults, on a planner that takes a fixed number of Newton's steps."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    numpyro.enable_x64()
    world, frame = people(count, length)
    counts, moves = np.zeros((count, 12, 3)), world.discount * world.moves
    np.add.at(counts, tuple(frame[["episode", "state", "action"]].to_numpy().T), 1)

    def log_policy(theta):
        def step(value, reward):
            q = reward + moves @ value
            chain = jnp.einsum("sa,sat->st", jax.nn.softmax(q), moves)
            residual = jax.nn.logsumexp(q, axis=1) - value
            return value + jnp.linalg.solve(jnp.eye(12) - jax.lax.stop_gradient(chain), residual)

        reward = features() @ theta
        fixed = jax.lax.stop_gradient(reward)
        value = jax.lax.fori_loop(0, 5, lambda _, last: step(last, fixed), jnp.zeros(12))
        return jax.nn.log_softmax(reward + moves @ step(value, reward))

    def program():
        centre = numpyro.sample("centre", dist.Normal(0, 10).expand([4]))
        spread = numpyro.sample("spread", dist.HalfNormal(2).expand([4]))
        z = numpyro.sample("z", dist.Normal().expand([count, 4]))
        numpyro.factor("decisions", (counts * jax.lax.map(log_policy, centre + spread * z)).sum())

    def fit():
        chain = numpyro.infer.MCMC(
            numpyro.infer.NUTS(program), num_warmup=500, num_samples=draws, progress_bar=False
        )
        chain.run(jax.random.key(0))
        medians = {
            k: np.median(x, axis=0).round(2).tolist() for k, x in chain.get_samples().items()
        }
        return f"centres {medians['centre']}, spreads {medians['spread']}"

    return clocked(fit)


def icu():
    """A simulated logit clinician with eight weights. The dynamics are learned from the log."""
    ward, _ = icu_model()
    columns = {"action": np.arange(25), "state": np.arange(716)[:, None]}
    features = [
        "action // 5",
        "action % 5",
        "(action // 5)**2",
        "(action % 5)**2",
        "(action // 5)*(action % 5)",
        "(action == 0)",
        "(action // 5)*state/700",
    ]
    truth, transitions = np.array([0.3, -0.4, -0.1, 0.05, 0.05, 1, -0.2, 10]), ward.transitions
    reward = sum(w * eval(f, dict(columns)) for w, f in zip(truth, features, strict=False))
    reward = reward + truth[-1] * transitions[..., 714] - 3.5
    values, stages = np.zeros(716), []
    for _ in range(20):
        stages.insert(0, reward + transitions @ values)
        values = np.pad(logsumexp(stages[0], axis=1)[:713], (0, 3))
    log = ward.simulate(softmax(np.array(stages), axis=-1), episodes=10_000, horizon=20)
    terms = [f"w{at}*({form})" for at, form in enumerate([*features, "next_state == 714"])]
    names, start = [f"w{at}" for at in range(8)], time.perf_counter()
    found = birl.infer(log, " + ".join(terms) + " - 3.5", parameters=names, horizon=20)
    held = (found.table["lower"] < truth) & (truth < found.table["upper"])
    closed = np.isfinite(found.table["upper"])
    said = (
        f"{len(log):,} decisions; {held.sum()} intervals hold the truth, {closed.sum()} are finite"
    )
    return f"{said}; {time.perf_counter() - start:.0f} s on the clock, {peak_gigabytes():.2f} GB"


def main(parts, logs):
    def report(name, *call):
        print(f"{name}: {apart(*call)}", flush=True)

    if "buses" in parts:
        path = str(next(logs.rglob("bus_engines.csv")))
        report("buses, econirl's maximum", econirl, path)
        report("buses, our maximum", buses, path, 0)
        report("buses, our posterior and default what-if", buses, path, 1000)
    if "electricity" in parts:
        path = str(next(logs.rglob("electricity_long.csv")))
        report("electricity, xlogit with 600 draws", xlogit, path, TASTES, 600)
        report("electricity, ours", static, path, TASTES, True)
    if "few" in parts:
        report("24 people, by hand", by_hand, 24, 200, 1000)
        report("24 people, ours", varying, 24, 200, 1000)
    for count in (300, 3000) if "many" in parts else ():
        report(f"{count} people, with 20 draws", varying, count, 40, 20)
    for decisions in (100_000, 1_000_000) if "million" in parts else ():
        with tempfile.TemporaryDirectory() as folder:
            write_choices(path := f"{folder}/choices.csv", decisions)
            report(f"{decisions:,} choices, xlogit", xlogit, path, TASTES[:4], 0)
            report(f"{decisions:,} choices, ours", static, path, TASTES[:4], False)
    if "icu" in parts:
        report("ICU", icu)


if __name__ == "__main__" and not serve(globals()):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "parts", nargs="*", default=["buses", "electricity", "few", "many", "million"]
    )
    parser.add_argument("--logs", type=Path, default=Path())
    options = parser.parse_args()
    main(options.parts, options.logs)
