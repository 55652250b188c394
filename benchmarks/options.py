"""Try every option of the public functions: python benchmarks/options.py [NAME ...]

Another value must change the answer or be refused. Nonsense must be refused, and no mistake may
end in any error but an InputError. Whatever breaks these rules is printed.
"""

import inspect
import io
import operator
import sys
from functools import cache

import numpy as np
import pandas as pd

import bayes_irl as birl

NONSENSE = object()
MISTAKES = ["no", None, -1, np.nan, [], {}, [1, "a"], {"a": []}, np.zeros(5), pd.DataFrame([1])]
MISTAKES += [10**400, {"a": 10**400}, pd.Series([1, 2], ["x", "y"])]

MDP, REWARD = birl.envs.random_mdp(3, 2, seed=1)
OTHER = birl.envs.random_mdp(3, 2, seed=2).mdp
POLICY = np.array([[0.9, 0.1], [0.2, 0.8], [1.0, 0.0]])
LOG, SECOND = (MDP.simulate(POLICY, episodes=100, horizon=4, seed=seed) for seed in (0, 1))
REWARDS = {"a": "state*action", "b": "state - action"}
LEGAL = "state != 2 or action == 0"
TEXT = "episode,t,state,action,to,who\n1,1,0.5,é,2,a\n1,0,1,b,2,a\n2,0,2,b,1,a\n2,1,1.5,c,1,a\n"

PLAN = {"horizon": 3, "discount": 0.9, "legal": LEGAL}
FIT = {"behavior": SECOND, "model": birl.DirichletModel(5), "draws": 48, "seed": 1}
JUDGE = {"suboptimality": (0, 0.5), "scale": "relative", "objective": birl.Entropy()}
SCREEN = PLAN | FIT | JUDGE | {"threshold": 0.01, "delta": 0.2, "uncovered": "forbid"}
READING = {
    "episode": None, "state": "to", "action": "to", "step": "t", "next_state": "to",
    "terminated": True, "where": "t == 0", "states": [2, 1.5, 1, 0.5, 0], "actions": [*"éabc"],
    "bins": {"state": 1}, "missing": "c", "decimal": ",", "cluster": "who", "endings": [9],
    "encoding": "cp1252",
}  # fmt: skip
SIZE = {"epsilon": 0.1, "delta": 0.1, "horizon": 4, "states": 3, "actions": 2}
SCREENED = {"expert": LOG, "rewards": REWARDS, "threshold": 1, "horizon": 4, "draws": 24}
FAMILY = {"expert": LOG, "reward": "a*action + b*state", "horizon": 4, "draws": 24}


def file():
    return io.BytesIO(TEXT.encode())


@cache
def screened():
    return birl.screen(**SCREENED)


@cache
def inferred():
    return birl.infer(**FAMILY, parameters=["a", "b"])


# Each function's arguments, and other values for its options. `self` and `source` are made afresh.
FUNCTIONS = {
    "read_log": ({"source": file, "terminated": False}, READING),
    "read_logs": ({"source": file, "terminated": False, "by": "who"}, READING | {"by": "t"}),
    "read_rewards": (
        {"source": lambda: io.BytesIO("state,action,é\n0,1,0.5\n".encode())},
        {"keys": "state", "decimal": ",", "encoding": "cp1252"},
    ),
    "linear_rewards": ({"features": REWARDS, "weights": {"w": [1, 2]}}, {}),
    "screen": (SCREENED, SCREEN),
    "fit": ({"expert": LOG, "draws": 24}, FIT | {"legal": LEGAL, "horizon": 3}),
    "infer": (
        FAMILY | {"parameters": ["a", "b"]},
        PLAN | FIT | {"temperature": 2, "vary": "a", "delta": 0.2},
    ),
    "rank": (
        {"expert": LOG, "rewards": REWARDS, "horizon": 4, "draws": 24},
        PLAN | FIT | {"temperature": 2, "delta": 1e-300},
    ),
    "compatible_set": (
        FAMILY | {"reward": "state + a*action", "parameters": {"a": (-2, 2)}, "threshold": 0.5},
        SCREEN,
    ),
    "noncompatibility": (
        {"mdp": MDP, "policy": POLICY, "rewards": REWARDS, "horizon": 4}, PLAN | JUDGE,
    ),
    "distance": ({"world": MDP, "rewards": REWARDS, "horizon": 4}, PLAN | {"delta": 0.2}),
    "calibrate": (
        {"mdp": MDP, "policy": POLICY, "rewards": REWARDS, "episodes": 100, "repeats": 2}
        | {"horizon": 4, "draws": 24},
        {"repeats": 3, "behavior": POLICY, "length": 3, "logs": lambda *_: LOG}
        | {"methods": {"zero": lambda *_: pd.Series(0.0, ["a", "b"])}},
    ),
    "explore": (
        {"env": MDP, "horizon": 4, "episodes": 20},
        {"strategy": "uniform", "rewards": REWARDS, "features": np.ones((3, 2, 1)), "epsilon": 99}
        | {"delta": 0.2, "seed": 1, "legal": LEGAL, "bonus_scale": 0.1, "batch": 7},
    ),
    "caty.classify": (
        {"expert": LOG, "rewards": REWARDS, "threshold": 1, "horizon": 4, "split": True},
        PLAN | {"behavior": SECOND, "suboptimality": (0, 0.5), "objective": birl.Entropy()}
        | {"pool": True, "by_stage": False, "split": False, "online": True, "seed": 1},
    ),
    "caty.online_sample_size": (SIZE, {"states": 9, "actions": 9, "rewards": 1, "features": 2}),
    "caty.offline_sample_size": (SIZE | {"least_visit": 0.1}, {"rewards": 1}),
    "exploration.explore_linear": (
        {"env": MDP, "features": np.eye(6).reshape(3, 2, 6), "horizon": 4, "episodes": 20},
        {"bonus_scale": 0.001, "delta": 0.2, "seed": 1},
    ),
    "exploration.screen_linear": (
        SCREENED | {"features": ["state", "state == 1"]},
        {key: SCREEN[key] for key in SCREEN if key not in ("model", "objective", "uncovered")}
        | {"bonus_scale": 1, "actions": 3},
    ),
    "transfer.learn": (
        {"source": MDP, "expert": [0, 1, 0], "target": OTHER, "discount": 0.5, "budget": 600},
        {"target_discount": 0.9, "strategy": "uniform", "irl": "random", "prune": False}
        | {"epsilon": 99, "budget": 60, "delta": 0.2, "seed": 1, "state_only": False, "batch": 7},
    ),
    "transfer.from_log": (
        {"expert": LOG, "target": OTHER, "discount": 0.5},
        {"target_discount": 0.9, "behavior": SECOND, "irl": "random", "state_only": False}
        | {"slip_ratio": 0.01, "delta": 0.2, "seed": 1},
    ),
    "transfer.is_feasible": ({"mdp": MDP, "policy": POLICY, "reward": REWARD, "discount": 0.5}, {}),
    "transfer.value_loss": ({"mdp": MDP, "policy": POLICY, "reward": REWARD, "discount": 0.5}, {}),
    "transfer.FeasibleSet": ({"mdp": MDP, "policy": POLICY, "discount": 0.5}, {}),
    "transfer.q_error_bounds": (
        {"mdp": MDP, "reward": REWARD, "estimate": -REWARD, "discount": 0.5}, {},
    ),
    "transfer.travel_samples": (
        {"gaps": REWARD, "epsilon": 0.1, "discount": 0.5},
        {"target_discount": 0.9, "delta": 0.2, "previous_epsilon": 0.5},
    ),
    "transfer.uniform_samples": (
        {"states": 3, "actions": 2, "epsilon": 0.1, "discount": 0.5},
        {"target_discount": 0.9, "delta": 0.2},
    ),
    "envs.optimal_policy": (
        {"mdp": MDP, "reward": "state", "horizon": 4}, {"horizon": 3, "discount": 0},
    ),
    "envs.random_mdp": ({"states": 3, "actions": 2}, {"successors": 1, "seed": 1}),
    "envs.gridworld": ({}, {"obstacle": 0}),
    "envs.river_swim": ({}, {"states": 3}),
    "envs.double_chain": ({"length": 3}, {}),
    "MDP": ({"transitions": MDP.transitions, "start": [1, 0, 0]}, {"terminal": [2]}),
    "MDP.simulate": (
        {"self": lambda: MDP, "policy": POLICY, "episodes": 3, "horizon": 4}, {"seed": 1},
    ),
    "DirichletModel": ({}, {}),
    "Dynamics": ({}, {}),
    "Entropy": ({}, {}),
    "Program": ({"function": lambda counts: None}, {}),
    "load": ({"path": "absent.nc"}, {}),
}  # fmt: skip
METHODS = {
    "combine": ({"results": lambda: [screened()] * 2}, {"threshold": 0.01, "delta": 0.2}),
    "Result.compare": ({"self": screened, "first": "a", "second": "b"}, {}),
    "Result.explain": ({"self": screened, "reward": "a"}, {}),
    "Result.more_episodes": ({"self": screened, "epsilon": 1e9}, {}),
    "Result.calibrate": ({"self": screened, "repeats": 1}, {"episodes": 50, "repeats": 2}),
    "plots.estimates": ({"result": screened}, {}),
    "plots.thresholds": ({"result": screened}, {}),
    "plots.grid": ({"result": screened}, {}),
    "plots.losses": ({"result": screened, "reward": "a"}, {}),
    "plots.coverage": ({"result": screened}, {}),
    "plots.checks": ({"result": screened}, {}),
    "Inference.predict": ({"self": inferred, "log": LOG}, {}),
    "Inference.what_if": (
        {"self": inferred, "outcomes": {"x": "action"}},
        {"parameters": {"a": 1}, "reward": "a*state", "model": OTHER, "legal": LEGAL}
        | {"over": "long-run"},
    ),
}


def call(name, **changes):
    """The answer, or the error."""
    given = (FUNCTIONS | METHODS)[name][0]
    made = {
        key: given[key]()
        for key in ("self", "source", "result", "results")
        if callable(given.get(key))
    }
    try:
        return operator.attrgetter(name)(birl)(**given | made | changes)
    except Exception as error:
        return error


def arguments(name):
    found = inspect.signature(operator.attrgetter(name)(birl)).parameters.values()
    return [p.name for p in found if p.kind != p.VAR_KEYWORD and p.name != "self"]


def accepted_nonsense(name):
    answers = {key: call(name, **{key: NONSENSE}) for key in arguments(name)}
    return {key: repr(x)[:200] for key, x in answers.items() if not isinstance(x, birl.InputError)}


def contents(answer):
    """All that an answer shows, as text."""
    if isinstance(answer, dict | tuple):
        return repr([*map(contents, answer.items() if isinstance(answer, dict) else answer)])
    if isinstance(answer, pd.DataFrame | pd.Series):
        return answer.to_csv()
    if isinstance(getattr(answer, "table", None), pd.DataFrame):  # its text repeats the options
        return contents(answer.table)
    parts = ("state", "next_state", "terminated", "states", "actions", "transitions", "terminal")
    parts += ("reward", "epsilon", "values")
    shown = [getattr(answer, part, None) for part in parts]
    if hasattr(answer, "idata"):
        shown.append(answer.idata.posterior)
    return repr([answer, shown])


def faults(name):
    yield from (f"{key}=object() gives {x}" for key, x in accepted_nonsense(name).items())
    for key in arguments(name):
        for mistake in MISTAKES:
            found = call(name, **{key: mistake})
            if isinstance(found, Exception) and not isinstance(found, birl.InputError):
                yield f"{key}={' '.join(repr(mistake).split())} raises {repr(found)[:120]}"
    if others := (FUNCTIONS | METHODS)[name][1]:
        first = call(name)
        if isinstance(first, Exception):
            yield f"the plain call raises {first!r}"
        for key, value in others.items():
            if contents(call(name, **{key: value})) == contents(first):
                yield f"{key} changes nothing"


if __name__ == "__main__":
    for name in sys.argv[1:] or FUNCTIONS | METHODS:
        for fault in faults(name):
            print(f"{name}: {fault}", flush=True)
