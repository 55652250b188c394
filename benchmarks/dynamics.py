"""What `Dynamics` does for width, misses and size.

    python benchmarks/dynamics.py [workers wrong] [buses careers lifetime --data FOLDER] [--logs N]

`workers` and `wrong` use simulated logs. The others need FOLDER, which holds bus_engines.csv and
careers.csv at any depth; examples/ says how to make them.
"""

import argparse
import runpy
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from speed import apart, peak_gigabytes, timed

import bayes_irl as birl
from bayes_irl.cli import main as command
from bayes_irl.cli.study import read_inference_study
from bayes_irl.results.record import Settings
from bayes_irl.results.verdicts import make_table
from bayes_irl.screening.inputs import check_inputs
from bayes_irl.screening.shortfalls import find_shortfalls, lay_groundwork

ROOT = Path(__file__).parents[1]
CAREERS = ROOT / "examples" / "careers" / "study.toml"

YEARS, PEOPLE, DRAWS = 36, 2000, 20
CHOICES = np.array(["rest", "train", "work"])
STRAIN = np.array([0.15, 0.25, 0.4])  # the probability of losing health, in each market
MARKET = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
COLUMNS = ["year", "skill", "tenure", "health", "market"]
REWARDS = {
    "wages": "(choice == 'work')*(health > 0)*(1 + 0.15*skill + 0.2*market)",
    "seniority": "(choice == 'work')*(health > 0)*(1 + 0.05*tenure)",
    "wellbeing": "0.3*health + (choice == 'work')*0.5*market",
}


def rules(strain_given):
    return birl.Dynamics(
        {
            "year": "year + 1",
            "skill": "skill + (choice == 'train')",
            "tenure": "tenure + (choice == 'work')",
            "health": "where(choice == 'rest', 3, max(health - strain, 0))",
        },
        shocks={"strain": [0, 1]},
        given={"strain": strain_given, "market": ["market"]},
    )


def habit(year, health):
    """The workers train for three years, and then work until they are tired."""
    rests = np.array([1, 0.3, 0, 0])[health]
    return np.stack([rests, (1 - rests) * (year < 3), (1 - rests) * (year >= 3)], axis=-1)


def simulate(seed):
    rng, rows = np.random.default_rng(seed), []
    skill, tenure, health, market = np.array([[0], [0], [3], [1]]) * np.ones(PEOPLE, int)

    def draw(probabilities):
        return rng.multinomial(1, probabilities).argmax(axis=1)

    for year in range(YEARS):
        choice = draw(habit(year, health))
        state = dict(zip(COLUMNS, (year, skill, tenure, health, market), strict=True))
        rows.append(pd.DataFrame({"episode": range(PEOPLE), **state, "choice": CHOICES[choice]}))
        strain = rng.random(PEOPLE) < STRAIN[market]
        skill, tenure, market = skill + (choice == 1), tenure + (choice == 2), draw(MARKET[market])
        health = np.where(choice == 0, 3, np.maximum(health - strain, 0))
    return birl.read_log(pd.concat(rows), state=COLUMNS, action="choice", terminated=False)


@cache
def true_shortfall(reward):
    """By backward induction in plain NumPy, over (skill, tenure, health, market)."""
    skill, _, health, _ = grid = np.indices((YEARS + 1, YEARS + 1, 4, 3))
    columns = dict(zip(COLUMNS[1:], grid, strict=True))

    def action_values(later):
        later = later @ MARKET.T
        tired = (1 - STRAIN) * later + STRAIN * later[:, :, [0, 0, 1, 2]]
        ahead = later[:, :, [3] * 4], np.roll(tired, -1, axis=0), np.roll(tired, -1, axis=1)
        now = [eval(reward, columns | {"choice": choice}) for choice in CHOICES]
        return np.stack(np.add(now, ahead), axis=-1)

    best = theirs = np.zeros(skill.shape)
    for year in reversed(range(YEARS)):
        best = action_values(best).max(axis=-1)
        theirs = (action_values(theirs) * habit(year, health)).sum(axis=-1)
    return (best - theirs)[0, 0, 3, 1]


def screened(seed, model):
    """One log's table, without the checks and explanations. It is kept, so a run can resume."""
    if not (path := ROOT / "benchmarks" / "runs" / "dynamics" / f"{model}-{seed}.csv").exists():
        settings = Settings(threshold=1e6, horizon=YEARS, draws=DRAWS, seed=seed)
        given = rules(["market"]) if model == "rules" else None
        inputs = check_inputs(
            simulate(seed), REWARDS, settings, behavior=None, legal=None, model=given
        )
        found = find_shortfalls(lay_groundwork(inputs))
        names, unit = inputs.problem.names, found.scale.unit
        path.parent.mkdir(parents=True, exist_ok=True)
        make_table(names, found.shortfalls, settings, unit=unit, trivial=found.trivial).to_csv(path)
    return pd.read_csv(path, index_col=0)


def workers(logs, _):
    """Misses and width under the rules, and the default model's width on the first five logs."""
    truth = pd.Series({name: true_shortfall(reward) for name, reward in REWARDS.items()})
    states = len(birl.fit(simulate(0), model=rules(["market"]), horizon=YEARS).counts.states)
    print(f"{states:,} states, of which the first log shows {len(simulate(0).states):,}")
    tables = [screened(seed, "rules") for seed in range(logs)]
    plain = [screened(seed, "default") for seed in range(min(logs, 5))]
    figures = {
        "true C": truth,
        "lower misses": sum(table["lower"] > truth for table in tables) / logs,
        "upper misses": sum(table["upper"] < truth for table in tables) / logs,
        "error": sum(abs(table["estimate"] - truth) for table in tables) / logs,
        "width": sum(table.eval("upper - lower") for table in tables) / logs,
        "default's width": sum(table.eval("upper - lower") for table in plain) / len(plain),
    }
    print(pd.DataFrame(figures).round(3).to_string())


def wrong(logs, _):
    """How often the check objects, to the right `given` and to one that leaves the market out."""
    for given in ["market"], []:
        fits = (birl.fit(simulate(seed), model=rules(given), horizon=YEARS) for seed in range(logs))
        print(f"strain given {given}: objects in {sum(bool(fit.notes) for fit in fits)} of {logs}")


def buses(_, data):
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision", "states": range(90)}
    path = next(data.rglob("bus_engines.csv"))
    log = birl.read_log(path, **columns, terminated=False, where="group == 4")
    steps = birl.Dynamics(
        {"state": "min(where(decision == 1, 0, state) + miles, 89)"}, shocks={"miles": [0, 1, 2]}
    )
    program = runpy.run_path(ROOT / "models" / "shared_steps.py")["program"]
    rust = {"rust": "-0.002293*state*(decision == 0) - 10.075*(decision == 1)"}
    print(birl.fit(log, model=steps).factors["miles"].round(3))
    for name, model in {"default": None, "Dynamics": steps, "program": program}.items():
        table = birl.screen(log, rust, discount=0.9999, threshold=1500, model=model).table
        print(
            name, table.loc["rust", ["lower", "estimate", "upper"]].astype(float).round().tolist()
        )


def careers(_, data):
    for job in "infer", "screen":
        seconds = timed(command, [job, str(CAREERS), "--log", str(next(data.rglob("careers.csv")))])
        print(f"bayes-irl {job}: {seconds[0]:.0f} s, {peak_gigabytes():.1f} GB")


def one_solve(path, horizon):
    """The careers' log-likelihood and its exact gradient in the six parameters."""
    study, start = read_inference_study(CAREERS, path), time.perf_counter()
    options = study.options | {"horizon": horizon}
    likelihood = birl.Likelihood(study.experts[None], **options)
    prepared, theta = time.perf_counter() - start, np.array([15.6, 1.6, -2.8, 13.9, 0.5, 2.6])

    @jax.value_and_grad
    def log_likelihood(theta):
        return likelihood.log_prob(dict(zip(options["parameters"], theta, strict=True))).sum()

    def solve(theta):
        return jax.device_get(log_likelihood(theta))

    with jax.enable_x64(True):
        first, second = (timed(solve, theta)[0] for _ in range(2))
        peak, step = peak_gigabytes(), 1e-5 * np.random.default_rng(0).normal(size=theta.shape)
        (above, _), (_, gradient), (below, _) = (solve(theta + s * step) for s in (1, 0, -1))
    error = abs((above - below) / 2 / (gradient * step).sum() - 1)
    return (
        f"horizon {horizon}: states found in "
        f"{prepared:.0f} s; solve and gradient {first:.1f} s, then {second:.1f} s; {peak:.1f} GB; "
        f"a finite difference agrees to {error:.0e}"
    )


def lifetime(_, data):
    for horizon in 30, 50:
        print(apart(one_solve, next(data.rglob("careers.csv")), horizon), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workers, wrong, buses, careers, lifetime)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["workers", "wrong"], help=", ".join(parts))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.logs, arguments.data)
