"""How often the intervals of `infer` and `what_if` miss the truth, in simulated logs.

    python benchmarks/inference_coverage.py [--logs 100] [--cache FOLDER] [CELL ...]

The truth comes from plain NumPy, and owes nothing to the planner. Where the expert is not one
logit chooser, a parameter's truth is the value with the greatest expected log-likelihood. A
what-if's truth is always what the simulated experts would really do.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

import bayes_irl as birl

DRAWS = 400


def logit(q):
    value = np.logaddexp.reduce(q, axis=1)
    return value, np.exp(q - value[:, None])


@dataclass(frozen=True, eq=False)
class Problem:
    """The what-if halves the parameter `halved`, and asks how often action 1 is then chosen."""

    mdp: birl.MDP
    formula: str
    reward: Callable  # of the parameters, over (state, action)
    truth: dict
    halved: str
    discount: float
    horizon: int | None = None
    noise: Callable = logit

    def policy(self, theta):
        """Over (stage, state, action). `noise` gives the values and the policy from Q."""
        transitions, reward = self.mdp.transitions, self.reward(**theta)
        value, policies = np.zeros(len(reward)), []
        for _ in range(self.horizon or 300):
            value[list(self.mdp.terminal)] = 0
            value, policy = self.noise(reward + self.discount * transitions @ value)
            policies.append(policy)
        return np.array(policies[::-1] if self.horizon else policies[-1:])

    def visits(self, policy, length):
        mass, found, transitions = self.mdp.start, [], self.mdp.transitions
        for stage in range(length):
            found.append(mass[:, None] * policy[min(stage, len(policy) - 1)])
            mass = np.einsum("sa,sat->t", found[-1], transitions)
            mass[list(self.mdp.terminal)] = 0
        return np.array(found)

    def outcomes(self, theta):
        """Before and after: the sum over an episode, or else the long-run mean."""
        found = []
        for own in (theta, theta | {self.halved: theta[self.halved] / 2}):
            chosen = self.visits(self.policy(own), self.horizon or 400)[..., 1].sum(axis=1)
            found.append(chosen.sum() if self.horizon else chosen[-100:].mean())
        return np.array(found)

    def simulate(self, theta, episodes, length, rng):
        policy = self.policy(theta)
        policy = policy if self.horizon else policy[0]
        seed = int(rng.integers(2**31))
        return self.mdp.simulate(policy, episodes=episodes, horizon=length, seed=seed)


def machine(**options):
    """Eight levels of wear, which grows by 0, 1 or 2. Action 1 replaces the machine."""
    transitions, state = np.zeros((8, 2, 8)), np.arange(8)
    for step, probability in enumerate([0.35, 0.5, 0.15]):
        transitions[state, 0, np.minimum(state + step, 7)] += probability
        transitions[:, 1, step] += probability
    return Problem(
        birl.MDP(transitions, np.eye(8)[0]),
        "-wear*state*(action == 0) - cost*(action == 1)",
        lambda wear, cost: np.column_stack([-wear * state, np.full(8, -cost)]),
        {"wear": 0.4, "cost": 4.0},
        "cost",
        discount=0.95,
        **options,
    )


RULES = birl.Dynamics(
    {"state": "min(where(action == 1, 0, state) + step_up, 7)"}, shocks={"step_up": [0, 1, 2]}
)


def prize(seed):
    """A random MDP. The prize lies in a state, so only the dynamics tell what it does to Q."""
    state, action = np.ogrid[:5, :3]
    return Problem(
        birl.envs.random_mdp(5, 3, seed=seed).mdp,
        "prize*(state == 0) - fee*(action == 1)",
        lambda prize, fee: prize * (state == 0) - fee * (action == 1),
        {"prize": 10.0, "fee": 1.0},
        "fee",
        discount=0.9,
    )


def alike(seed, gap):
    """As `prize`, but a state's actions share 1 - `gap` of a row: more than the prior expects."""
    rng, (state, action) = np.random.default_rng(seed), np.ogrid[:12, :3]
    shared, own = rng.dirichlet(np.ones(12), (12, 1)), rng.dirichlet(np.full(12, 0.3), (12, 3))
    return Problem(
        birl.MDP((1 - gap) * shared + gap * own, np.ones(12) / 12),
        "prize*(state < 4) - fee*(action == 1)",
        lambda prize, fee: prize * (state < 4) - fee * (action == 1),
        {"prize": 10.0, "fee": 1.0},
        "fee",
        discount=0.9,
    )


def search():
    """Offers of 0 to 5 come at random for 8 stages. Action 1 accepts one, which ends the search."""
    transitions, offer = np.zeros((7, 2, 7)), np.arange(7.0)
    transitions[:6, 0, :6] = 0.7 * np.array([0.3, 0.25, 0.2, 0.12, 0.08, 0.05]) + 0.3 * np.eye(6)
    transitions[:6, 1, 6] = 1
    return Problem(
        birl.MDP(transitions, [0.4, 0.3, 0.2, 0.1, 0, 0, 0], terminal=[6]),
        "scale*(1 + state)**power*(action == 1) + leisure*(action == 0)",
        lambda scale, power, leisure: np.column_stack(
            [np.full(7, leisure), scale * (1 + offer) ** power]
        ),
        {"scale": 1.0, "power": 1.2, "leisure": 0.3},
        "scale",
        discount=1.0,
        horizon=8,
    )


def probit(q):
    """Normal shocks, whose difference has the variance of a logistic one."""
    spread = np.pi / np.sqrt(3)
    z = (q[:, 1] - q[:, 0]) / spread
    chosen = stats.norm.cdf(z)
    value = q[:, 0] + spread * (z * chosen + stats.norm.pdf(z))
    return value, np.column_stack([1 - chosen, chosen])


def slips(q):
    """The best action, but for one decision in ten, which is made at random."""
    return q.max(axis=1), 0.9 * np.eye(2)[q.argmax(axis=1)] + 0.05


def best_logit(problem, people, length):
    """The parameters of the logit chooser who best predicts these people's decisions."""
    visits = sum(problem.visits(problem.policy(own), length).sum(axis=0) for own in people)
    model = machine()

    def loss(values):
        return -(visits * np.log(model.policy(dict(zip(model.truth, values, strict=True))))).sum()

    found = optimize.minimize(loss, list(model.truth.values()), method="Nelder-Mead").x
    return dict(zip(model.truth, found, strict=True))


def frequencies(log):
    """The logged frequencies, passed off as the known dynamics."""
    counts = np.full((len(log.states), len(log.actions), len(log.states)), 1e-6)
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    start = np.bincount(log.state[log.stage == 0], minlength=len(counts))
    return birl.MDP(counts / counts.sum(axis=2, keepdims=True), start / start.sum())


def judged(problem, log, truth, outcomes, seed, **options):
    """For each quantity: the truth, the median, and the two ends."""
    found = birl.infer(
        log, problem.formula, parameters=list(problem.truth), horizon=problem.horizon,
        discount=problem.discount, draws=DRAWS, seed=seed, progress=False, **options,
    )  # fmt: skip
    change = found.what_if(
        {"chosen": "action == 1"},
        parameters={problem.halved: f"{problem.halved}/2"},
        over="episode" if problem.horizon else "long-run",
    ).table.loc["chosen"]
    ends, (before, after) = ["median", "lower", "upper"], outcomes
    rows = {name: [truth[name], *found.table.loc[name, ends]] for name in problem.truth}
    if found.groups is not None:
        rows["one group's cost"] = [truth["own"], *found.groups.loc[(0, "cost"), ends]]
    for side, value in (("after", after), ("change", after - before)):
        rows[side] = [value, *change[[side, f"{side}_lower", f"{side}_upper"]]]
    failed = found.checks.query("not passed")["check"].tolist()
    return {"rows": {name: [*map(float, row)] for name, row in rows.items()}, "failed": failed}


def one_expert(problem, episodes, length, seed, model=None):
    log = problem.simulate(problem.truth, episodes, length, np.random.default_rng(seed))
    model = frequencies(log) if model == "frequencies" else model
    return judged(problem, log, *targets(problem, length), seed, model=model)


@cache
def targets(problem, length):
    truth = (
        problem.truth if problem.noise is logit else best_logit(problem, [problem.truth], length)
    )
    return truth, problem.outcomes(problem.truth)


def groups(seed):
    """Eight groups of 10 episodes, whose costs are drawn from Normal(4, 0.7)."""
    rng = np.random.default_rng(seed)
    people = [MACHINE.truth | {"cost": cost} for cost in rng.normal(4, 0.7, 8)]
    logs = {at: MACHINE.simulate(own, 10, 30, rng) for at, own in enumerate(people)}
    truth = MACHINE.truth | {"own": people[0]["cost"]}
    outcomes = np.mean([MACHINE.outcomes(own) for own in people], axis=0)
    return judged(MACHINE, logs, truth, outcomes, seed, vary=["cost"], model=RULES)


KINDS = [{"wear": 0.4, "cost": cost} for cost in (2.5, 4.0, 5.5)]


@cache
def average_person():
    outcomes = np.mean([MACHINE.outcomes(own) for own in KINDS], axis=0)
    return best_logit(MACHINE, KINDS, 30), outcomes


def people(seed, cluster="person"):
    """Twenty people with 5 episodes each. Each is of one of three kinds, unknown to infer."""
    rng = np.random.default_rng(seed)
    frames = [
        MACHINE.simulate(KINDS[kind], 5, 30, rng).to_frame().assign(person=person)
        for person, kind in enumerate(rng.integers(3, size=20))
    ]
    log = birl.read_log(
        pd.concat(frames), episode=["person", "episode"], cluster=cluster,
        next_state="next_state", terminated=False, states=range(8), actions=range(2),
    )  # fmt: skip
    return judged(MACHINE, log, *average_person(), seed, model=MACHINE.mdp)


MACHINE, SEARCH = machine(), search()
PROBIT, SLIPS = replace(MACHINE, noise=probit), replace(MACHINE, noise=slips)
CELLS = {
    "known": lambda seed: one_expert(MACHINE, 40, 30, seed, MACHINE.mdp),
    "learned": lambda seed: one_expert(MACHINE, 40, 30, seed),
    "thin": lambda seed: one_expert(MACHINE, 8, 15, seed),
    "random": lambda seed: one_expert(prize(seed), 100, 30, seed),
    "horizon": lambda seed: one_expert(SEARCH, 300, 8, seed),
    "alike": lambda seed: one_expert(alike(seed, 0.2), 300, 30, seed),
    "more-alike": lambda seed: one_expert(alike(seed, 0.1), 300, 30, seed),
    "alike-thin": lambda seed: one_expert(alike(seed, 0.4), 30, 30, seed),
    "groups": groups,
    "people": people,
    "random-frequencies": lambda seed: one_expert(prize(seed), 100, 30, seed, "frequencies"),
    "probit": lambda seed: one_expert(PROBIT, 40, 30, seed, MACHINE.mdp),
    "slips": lambda seed: one_expert(SLIPS, 40, 30, seed, MACHINE.mdp),
}


def run(name, seed, folder):
    file = folder and folder / f"{name}-{seed}.json"
    if file and file.exists():
        return json.loads(file.read_text())
    found = CELLS[name](seed)
    if file:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(found))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", default=list(CELLS), help=", ".join(CELLS))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--cache", type=Path, help="keeps each log's result, to resume from")
    arguments = parser.parse_args()
    for name in arguments.cells:
        runs = [run(name, seed, arguments.cache) for seed in range(arguments.logs)]
        print(f"\n{name}: {len(runs)} simulated logs")
        for quantity in runs[0]["rows"]:
            truth, median, lower, upper = np.array([one["rows"][quantity] for one in runs]).T
            print(
                f"  {quantity:17} lower misses {np.mean(~(lower <= truth)):4.0%}   "
                f"upper misses {np.mean(~(upper >= truth)):4.0%}   "
                f"truth {np.median(truth):7.3g}   bias {np.median(median - truth):+8.2g}   "
                f"width {np.median(upper - lower):.3g}"
            )
        failed = pd.Series([check for one in runs for check in one["failed"]]).value_counts()
        print("  failed checks:", (failed / len(runs)).round(2).to_dict(), flush=True)


if __name__ == "__main__":
    main()
