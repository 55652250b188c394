"""How often each method errs, on simulated logs whose true C is known."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from bayes_irl._util.arguments import numbers, whole_number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_limit, check_memory
from bayes_irl._util.threads import check_progress, one_blas_thread, progress_bar
from bayes_irl.data.log import Log
from bayes_irl.dynamics.joint import Fitted, Joint
from bayes_irl.dynamics.known import MDP
from bayes_irl.dynamics.model import DirichletModel, fit_model, model_of
from bayes_irl.planning.host import converged, uniform_policy
from bayes_irl.planning.planner import plan, policy_return
from bayes_irl.planning.task import Task
from bayes_irl.results.followups import Calibration, slack_of
from bayes_irl.results.record import Settings
from bayes_irl.results.verdicts import (
    epsilons,
    guarded_draws,
    make_table,
    noncompatibility_of,
    p_smaller,
)
from bayes_irl.rewards.problem import in_units
from bayes_irl.screening.exact import noncompatibility
from bayes_irl.screening.inputs import Inputs, check_inputs, few_draws
from bayes_irl.screening.replicates import LogSimulator
from bayes_irl.screening.shortfalls import certificate_of, find_shortfalls, lay_groundwork
from bayes_irl.uncertainty.draws import SeedKey, Stream, generator, map_draws, seed_key
from bayes_irl.uncertainty.intervals import PerDraw, PerReward, interval_ends
from bayes_irl.uncertainty.options import check_executor

METHODS = ("flat", "posterior", "caty", "guarded", "certified")
_FIGURES = ["estimate", "lower", "upper", "epsilon"]
_DEFINING = ("horizon", "discount", "suboptimality", "scale", "objective")
_DRAWS = 100  # as many as a default screen guards, at the least
_LONGEST = 1000
_RIVALS = 7  # with which each reward is compared
_MOST_SIZES, _MOST_REPEATS = 1000, 100_000
_BYTES_PER_DECISION = 200
_UNREACHED = 1e300  # a threshold that no end comes near, so that none is widened for it

Method = Callable[[Log, Mapping[str, Any], Log | None], pd.DataFrame | pd.Series]
Case = Callable[[int, int], tuple[Inputs, PerReward]]
"""From the episodes and the repeat to a simulated screen and its true C."""


def _returns_in_draw(shared: tuple[Task, Joint, SeedKey], index: Any) -> tuple[Array, ...]:
    """J*, and the returns of the expert and of random play."""
    task, posterior, seed = shared
    model = posterior.draw(seed, index)
    expert, random = (
        policy_return(task, model.kernel, policy, model.start)
        for policy in (model.policy, uniform_policy(task).policy)
    )
    return model.start @ plan(task, model.kernel)[0], expert, random


def _plain_draws(inputs: Inputs, fitted: Fitted, draws: range) -> PerDraw:
    """C in each of these draws from the posterior, with no guard."""
    problem, settings = inputs.problem, inputs.settings
    shared = problem.task, fitted.joint, seed_key(settings.seed)
    optimal, expert, random = map(converged, map_draws(_returns_in_draw, shared, draws))
    gap = problem.shortfall(optimal, expert)
    if settings.scale == "relative":
        gap = in_units(gap, problem.shortfall(optimal, random))
    return noncompatibility_of(gap, settings)


def _flat_draws(inputs: Inputs) -> PerDraw:
    """C under Dirichlet(1) on every row. It is a baseline, so it gets a fifth of the draws."""
    settings, support = inputs.settings, model_of(inputs.model).settings.support
    draws = max(settings.draws // 5, math.ceil(1 / settings.delta) - 1)
    model = DirichletModel(1, 1, support, policy_by_stage=False)
    fitted = fit_model(
        model, inputs.evidence, horizon=settings.horizon, draws=draws, seed=settings.seed
    )
    return _plain_draws(inputs, fitted, range(draws))


def _odds(draws: PerDraw, truth: PerReward, delta: float) -> dict[str, PerReward]:
    """The columns of `Calibration.runs` that need draws. Of equal Cs, neither is the smaller."""
    slack, wrong = slack_of(truth), []
    for shift in range(1, min(len(truth) - 1, _RIVALS) + 1):
        p, rival = p_smaller(draws, np.roll(draws, shift, axis=1)), np.roll(truth, shift)
        wrong.append(
            (p > 1 - delta) & (truth + slack >= rival) | (p < delta) & (truth - slack <= rival)
        )
    return {
        "below": (draws <= truth + slack).mean(axis=0),
        "above": (draws >= truth - slack).mean(axis=0),
        "misranked": np.mean(wrong, axis=0) if wrong else np.nan * truth,
    }


def _own_methods(inputs: Inputs) -> tuple[dict[str, tuple], dict[str, PerDraw], np.ndarray]:
    """Each method's `_FIGURES`, its draws if it has any, and the mixing check's findings."""
    settings, found = inputs.settings, find_shortfalls(lay_groundwork(inputs))
    shortfalls = found.shortfalls.proved(*certificate_of(found, settings.delta))
    table = make_table(
        inputs.problem.names, shortfalls, settings, unit=found.scale.unit, trivial=found.trivial
    )
    errors = epsilons(shortfalls, settings)

    def drawn(draws: np.ndarray) -> tuple:
        return np.median(draws, axis=0), *interval_ends(draws, draws, settings.delta), np.nan

    def span(lower: str, upper: str) -> tuple:
        return (table[lower] + table[upper]) / 2, table[lower], table[upper]

    plain = noncompatibility_of(shortfalls.drawn, settings)
    draws = {"posterior": plain, "guarded": guarded_draws(shortfalls.guard, table, settings, plain)}
    figures = (
        drawn(_flat_draws(found.caty.inputs)),
        drawn(plain),
        (*span("caty_best", "caty_worst"), np.nan),
        (table["estimate"], table["lower"], table["upper"], errors[0]),
        (*span("certified_lower", "certified_upper"), errors[1]),
    )
    return dict(zip(METHODS, figures, strict=True)), draws, found.mixing.mixed


def _users_method(name: str, answer: Any, names: pd.Index) -> tuple:
    table = answer.to_frame("estimate") if isinstance(answer, pd.Series) else answer
    if (
        not isinstance(table, pd.DataFrame)
        or "estimate" not in table
        or not names.isin(table.index).all()
        or table.index.has_duplicates
    ):
        raise InputError(
            f"The method {name!r} must return a Series of estimates, or a DataFrame with the "
            "columns estimate, lower and upper, indexed by the rewards' names."
        )
    what = f"The answer of the method {name!r}"
    return tuple(numbers(table.reindex(names, columns=_FIGURES), what, ("reward", "column")).T)


def _measure(
    case: Case, methods: Mapping[str, Method], rewards: Mapping[str, Any], size: tuple[int, int]
) -> pd.DataFrame:
    episodes, repeat = size
    inputs, truth = case(episodes, repeat)
    evidence, names = inputs.evidence, inputs.problem.names
    figures, draws, mixed = _own_methods(inputs)
    for name, method in methods.items():
        answer = method(evidence.expert, rewards, evidence.behavior)
        figures[name] = _users_method(name, answer, names)
    common = {"episodes": episodes, "repeat": repeat, "reward": range(len(names)), "truth": truth}
    tables = []
    for name, own in figures.items():
        columns = dict(zip(_FIGURES, map(np.asarray, own), strict=True))
        if name in draws:
            columns |= _odds(draws[name], truth, inputs.settings.delta)
        tables.append(pd.DataFrame({"method": name, **common, **columns, "mixed": mixed}))
    return pd.concat(tables)


def _sizes(episodes: Any, length: float) -> list[int]:
    """`length` is about the number of decisions that are simulated for each episode."""
    several = np.iterable(episodes) and not isinstance(episodes, str)
    given = list(islice(episodes, _MOST_SIZES + 1)) if several else [episodes]
    if not given:
        raise InputError("episodes is empty. Give one size or several, as in [30, 100, 300].")
    if len(given) > _MOST_SIZES:
        raise InputError(f"episodes has more than the limit of {_MOST_SIZES:,} sizes. Give fewer.")
    sizes = sorted({whole_number(size, "episodes") for size in given})
    needed = _BYTES_PER_DECISION * length * sizes[-1]
    check_memory(needed, f"A log of {sizes[-1]:,} episodes", "Lower episodes=.")
    return sizes


def _run(
    case: Case,
    rewards: Mapping[str, Any],
    sizes: list[int],
    *,
    repeats: Any,
    methods: Any,
    progress: Any,
    executor: Any,
) -> pd.DataFrame:
    """`Calibration.runs`. The options are checked here."""
    repeats = whole_number(repeats, "repeats", most=_MOST_REPEATS)
    methods = {} if methods is None else methods
    functions = isinstance(methods, Mapping) and all(map(callable, methods.values()))
    if not functions or set(methods) & set(METHODS):
        raise InputError(f"methods must map names other than {METHODS} to functions.")
    check_executor(executor)
    progress = check_progress(progress)
    logs = len(sizes) * repeats
    needed = 200.0 * logs * len(rewards) * (len(METHODS) + len(methods))
    check_memory(needed, f"A table of {logs:,} logs", "Lower repeats=, or give fewer rewards.")
    with one_blas_thread():
        measured = (executor.map if executor else map)(
            partial(_measure, case, methods, rewards), product(sizes, range(repeats))
        )
        runs = pd.concat(progress_bar(progress, "log", measured, total=logs), ignore_index=True)
    names = pd.Index(list(rewards), tupleize_cols=False)
    return runs.assign(
        method=pd.Categorical(runs["method"], [*METHODS, *methods]),
        reward=pd.Categorical.from_codes(runs["reward"], names),
    )


def _seed_of(settings: Settings, episodes: int, repeat: int) -> int:
    return int(np.random.SeedSequence([settings.seed, episodes, repeat]).generate_state(1)[0])


def _known_case(
    logs: Callable[[int, int], Any],
    check: Callable[..., Inputs],
    settings: Settings,
    truth: PerReward,
    episodes: int,
    repeat: int,
) -> tuple[Inputs, PerReward]:
    seed = _seed_of(settings, episodes, repeat)
    made = logs(episodes, seed)
    expert, behavior = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    return check(expert, settings=replace(settings, seed=seed), behavior=behavior), truth


def _simulate(mdp: MDP, policies: tuple, length: int, episodes: int, seed: int) -> tuple:
    return tuple(
        None
        if policy is None
        else mdp.simulate(policy, episodes=episodes, horizon=length, seed=2 * seed + which)
        for which, policy in enumerate(policies)
    )


def calibrate(
    mdp: MDP,
    policy: Any,
    rewards: Mapping[str, Any],
    *,
    episodes: Any,
    repeats: int = 100,
    behavior: Any = None,
    length: int | None = None,
    logs: Callable[[int, int], Any] | None = None,
    methods: Mapping[str, Method] | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> Calibration:
    """Simulate logs of each size, screen them, and set each method beside the true C.

    The methods are `flat` (Dirichlet(1) on every row), the plain `posterior`, `caty` (best to
    worst), the `guarded` interval with its estimate, and the `certified` bounds.

    Args:
        mdp: The true model.
        policy: The expert's true policy, over (state, action) or (stage, state, action).
        rewards: As for `screen`.
        episodes: The size of the expert's log, or a list of sizes.
        repeats: How many logs of each size to simulate, up to 100,000.
        behavior: A policy for a second log, of as many episodes.
        length: Where episodes are cut off. By default at the horizon, or with none, after
            3 / (1 - discount) decisions and at most 1,000.
        logs: Your own simulator, in place of `behavior` and `length`. `logs(episodes, seed)`
            returns the expert's log, or that and a behavior log.
        methods: Your own estimators, by name. `method(expert, rewards, behavior)` returns a Series
            of estimates, or a DataFrame with `estimate`, `lower` and `upper`, by reward.
        progress: Whether to show a progress bar. By default, in a terminal.
        executor: Any `concurrent.futures` executor, to share out the logs.
        **options: Those of `screen`. `draws` is 100 by default, and without a `threshold`
            nothing is counted as decided.
    """
    given = {name: options.pop(name, None) for name in ("legal", "model")}
    if unknown := options.keys() - Settings.__dataclass_fields__.keys():
        name, known = min(unknown), [*Settings.__dataclass_fields__, *given]
        raise InputError(f"calibrate has no option {name!r}. {suggest(name, known)}")
    defaults: dict[str, Any] = {"threshold": _UNREACHED, "draws": _DRAWS}
    settings = Settings(**defaults | options)
    if logs is None:
        lasting = min(round(3 / max(1 - (settings.discount or 0), 1e-9)), _LONGEST)
        length = (settings.horizon or lasting) if length is None else whole_number(length, "length")
        check_limit(length, "stages", "length", "Cut the episodes off sooner.")
        logs = partial(_simulate, mdp, (policy, behavior), length)
    elif not callable(logs) or behavior is not None or length is not None:
        raise InputError(
            "logs must be a function logs(episodes, seed), with no behavior or length."
        )
    sizes = _sizes(episodes, length or 1)
    defining = {name: getattr(settings, name) for name in _DEFINING}
    truth = noncompatibility(mdp, policy, rewards, legal=given["legal"], **defining).to_numpy()
    check = partial(check_inputs, rewards=rewards, **given)
    case = partial(_known_case, logs, check, settings, truth)
    runs = _run(
        case, rewards, sizes, repeats=repeats, methods=methods, progress=progress, executor=executor
    )
    return Calibration(runs, settings, settings.threshold if "threshold" in options else None)


def _drawn_case(
    inputs: Inputs, fitted: Fitted, simulator: LogSimulator, episodes: int, repeat: int
) -> tuple[Inputs, PerReward]:
    evidence, settings = inputs.evidence, inputs.settings
    seed = _seed_of(settings, episodes, repeat)
    models, rng = simulator.draw(settings.seed, repeat), generator(seed, Stream.CALIBRATION)
    growth = episodes / len(evidence.expert.episodes)
    logs = [
        simulator.simulate(which, model, max(round(growth * len(log.episodes)), 1), rng)
        for which, (model, log) in enumerate(zip(models, evidence.logs, strict=True))
    ]
    (truth,) = _plain_draws(inputs, fitted, range(repeat, repeat + 1))
    return inputs.with_logs(logs, seed=seed), truth


def calibrate_fitted(
    inputs: Inputs, fitted: Fitted, rewards: Mapping[str, Any], *, episodes: Any, **options: Any
) -> Calibration:
    """`calibrate`, with a fresh draw from a screen's posterior as the truth of each repeat."""
    logs = inputs.evidence.logs
    logged = len(logs[0].episodes)
    sizes = _sizes(logged if episodes is None else episodes, sum(map(len, logs)) / logged)
    inputs = inputs.with_logs(logs, draws=few_draws(inputs.settings))
    case = partial(_drawn_case, inputs, fitted, LogSimulator(inputs, fitted, "calibrate"))
    runs = _run(case, rewards, sizes, **options)
    return Calibration(runs, inputs.settings, inputs.settings.threshold)
