"""The parameters that a screen does not rule out, in a family of rewards that is linear in them.

J* is a maximum of linear functions of the parameters, and J^expert is linear in them. So the
shortfall is convex, and the parameters for which it is at most a threshold form a convex set.
Cutting planes search for that set, with the screen's own `lower` as the judge of each point.
"""

import itertools
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import lsq_linear

from bayes_irl._util.errors import InputError
from bayes_irl._util.threads import check_progress, one_blas_thread, progress_bar
from bayes_irl._util.wording import figure
from bayes_irl.data.counts import Space
from bayes_irl.data.formula import Formula, substitute
from bayes_irl.data.log import Log
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.model import fit_model
from bayes_irl.planning.host import look_ahead, optimal_policy, plan, policy_return, uniform_policy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.results.followups import CompatibleSet
from bayes_irl.results.record import Settings
from bayes_irl.results.verdicts import quoted
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.families import require_parameters
from bayes_irl.rewards.problem import Entropy, Objective, RewardProblem, is_pair
from bayes_irl.screening.checks import check_model_fit
from bayes_irl.screening.cutting_planes import (
    TOLERANCE,
    Points,
    Probes,
    SearchState,
    batch_size,
    search,
)
from bayes_irl.screening.inputs import Inputs, check_inputs, few_draws
from bayes_irl.screening.shortfalls import Findings, find_shortfalls, lay_groundwork
from bayes_irl.uncertainty.options import check_executor

_MOST_PARAMETERS = 8
_WIDEST = 1e100
_ROUNDS_PER_PARAMETER = 8
_ROUNDING = 1e-7  # of the largest advantage in the family
_OPEN = {
    (True, True): "not bounded within the range given",
    (True, False): "lower is the end of the range given",
    (False, True): "upper is the end of the range given",
}


class Ranges(NamedTuple):
    formula: Formula
    names: list[str]
    low: Float[np.ndarray, " axis"]
    high: Float[np.ndarray, " axis"]

    def at(self, points: Float[np.ndarray, "*point axis"]) -> Float[np.ndarray, "*point axis"]:
        return (1 - points) * self.low + points * self.high

    def describe(self, point: Float[np.ndarray, " axis"]) -> str:
        values = self.at(point)
        values[abs(values) < 1e-6 * (self.high - self.low)] = 0
        return ", ".join(f"{n}={value:.4g}" for n, value in zip(self.names, values, strict=True))

    def rewards(self, points: Points) -> dict[str, str]:
        """The formula at each point."""
        return {
            f"{self.describe(point)} (point {number})": substitute(
                self.formula.text, dict(zip(self.names, self.at(point).tolist(), strict=True))
            )
            for number, point in enumerate(points)
        }

    def refuse_columns(self, space: Space, covariates: Iterable[str]) -> None:
        columns = [*Domain(space, None, np.ones(space.shape, bool)).labels, *covariates]
        if both := [name for name in self.names if name in columns]:
            self.formula.refuse(f"the parameter {both[0]!r} is also a column. Rename it.")


def _check_ranges(reward: Any, parameters: Any) -> Ranges:
    formula = Formula(reward, "reward")
    if not isinstance(parameters, Mapping) or not parameters:
        raise InputError('parameters must map each name to a range, as in {"cost": (0, 10)}.')
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(
            f"{len(parameters)} parameters are more than the limit of {_MOST_PARAMETERS}. "
            "Fix some of them, or use infer."
        )
    require_parameters(formula, parameters)
    for name, ends in parameters.items():
        if not _is_range(ends):
            raise InputError(
                f"The range of {name!r} must be two finite numbers (low, high), with low below "
                f"high, and not {ends!r}. To fix a parameter, write its value in the formula."
            )
    low, high = np.array([list(ends) for ends in parameters.values()], float).T
    return Ranges(formula, list(parameters), low, high)


def _is_range(ends: Any) -> bool:
    if not is_pair(ends) or not all(isinstance(end, Real) for end in ends):
        return False
    low, high = ends
    return bool(-_WIDEST <= low < high <= _WIDEST)


def compatible_set(
    expert: Log,
    reward: str,
    *,
    parameters: Mapping[str, tuple[float, float]],
    threshold: float,
    horizon: int | None = None,
    discount: float | None = None,
    behavior: Log | None = None,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    delta: float = 0.05,
    draws: int | None = None,
    seed: int = 0,
    legal: Any = None,
    uncovered: str = "bound",
    model: Any = None,
    objective: Objective = "return",
    progress: bool | None = None,
    executor: Executor | None = None,
) -> CompatibleSet:
    """Which values of a reward's parameters does the log not rule out? No noise model is assumed.

    A setting of the parameters is ruled out if `screen` would call its reward incompatible.

    Args:
        expert: The expert's decisions, from `read_log`.
        reward: A formula that is linear in the parameters. Fix one of its weights, so that no
            setting makes all policies tie.
        parameters: For each parameter, the range to search, as (low, high).
        threshold: The most return that the expert may forgo, as for `screen`.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount. Give this, `horizon` or both.
        behavior: A second log, of any policy. It informs the transitions alone.
        suboptimality: (0, most), to excuse a shortfall of up to `most`.
        scale: "absolute" for the reward's units, or "relative" for shares of what random play
            forgoes.
        delta: The probability with which any one compatible setting may be ruled out.
        draws: Posterior draws in each round of the search. By default, 5 / `delta`, which puts
            five of them in the tail, and at most 1,000.
        seed: The same seed gives the same result.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        uncovered: What is assumed of pairs that the logs never show, as for `screen`.
        model: The dynamics, as for `screen`.
        objective: "return", "ratio" or an `Entropy`.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
        executor: A `concurrent.futures` executor for the draws.

    Returns:
        The set. Its `table` has each parameter's `best` value and its `lower` and `upper` ends.
    """
    settings = Settings(
        threshold=threshold,
        horizon=horizon,
        discount=discount,
        suboptimality=suboptimality,
        scale=scale,
        delta=delta,
        seed=seed,
        uncovered=uncovered,
        objective=objective,
    )
    settings = replace(settings, draws=few_draws(settings) if draws is None else draws)
    _check_convex(settings)
    check_executor(executor)
    progress = check_progress(progress)
    ranges = _check_ranges(reward, parameters)
    axes = len(ranges.names)

    def checked(points: Points) -> Inputs:
        rewards = ranges.rewards(points)
        return check_inputs(expert, rewards, settings, behavior=behavior, legal=legal, model=model)

    # The first of these are the cube's origin and its neighbours, which give the slopes.
    tests = np.random.default_rng(0).random((batch_size(axes), axes))
    tests[: axes + 1] = np.eye(axes + 1, axes, -1)
    family = checked(tests)
    ranges.refuse_columns(family.evidence.space, expert.covariates)
    sampling: Any = {"horizon": settings.horizon, "draws": settings.draws, "seed": settings.seed}
    fitted = fit_model(family.model, family.evidence, progress=progress, **sampling)
    notes = _check_family(family, fitted, ranges, tests)
    notes += [x.message for x in check_model_fit(fitted, family.problem) if not x.passed]

    def probe(points: Points) -> Probes:
        found = find_shortfalls(lay_groundwork(checked(points), fitted), executor=executor)
        return _probes(points, family, found)

    most = _ROUNDS_PER_PARAMETER * (axes + 1)
    rounds = itertools.islice(search(probe, axes, settings.threshold), most)
    with one_blas_thread():
        *_, last = progress_bar(progress, "round", rounds)
    return _as_set(last, ranges, settings, notes)


def _as_set(
    found: SearchState, ranges: Ranges, settings: Settings, notes: list[str]
) -> CompatibleSet:
    """The set reaches the points that survived, and those where the search would look next."""
    (probes, untried), threshold = found, settings.threshold
    reach, best = np.vstack([probes.survivors(threshold), untried]), probes.best(threshold)
    ends = np.full((2, len(ranges.names)), np.nan)
    if len(reach):
        margin = TOLERANCE * np.ptp(reach, axis=0)
        ends = np.clip([reach.min(axis=0) - margin, reach.max(axis=0) + margin], 0, 1)
    values = ranges.at(np.vstack([probes.points[best], ends])).T
    names = pd.Index(ranges.names, name="parameter")
    table = pd.DataFrame(values, names, ["best", "lower", "upper"])
    table["note"] = [_OPEN.get((low == 0, high == 1), "") for low, high in ends.T]

    tried = pd.MultiIndex.from_arrays(ranges.at(probes.points).T, names=ranges.names)
    points = pd.DataFrame({"estimate": probes.estimate, "lower": probes.lower}, tried)
    points["ruled_out"] = probes.lower > threshold
    notes = [f"At the best values, C is about {figure(probes.estimate[best])}.", *notes]
    if len(untried):
        notes.append("The search ran out of rounds, so the ends may be too wide.")
    box = np.array([ranges.low, ranges.high])
    return CompatibleSet(table, points, box, ranges.at(reach), settings, notes)


def _check_convex(settings: Settings) -> None:
    least, most = settings.suboptimality
    if least > 0:
        raise InputError(
            "A least suboptimality above 0 cuts a hole in the set. Give suboptimality=(0, most), "
            "or screen a reward_grid."
        )
    if settings.scale == "relative" and settings.threshold + most >= 1:
        raise InputError(
            'With scale="relative", this threshold accepts random play. Keep the threshold and '
            "the suboptimality together below 1."
        )


def _advantages(problem: RewardProblem, kernel: Kernel) -> Float[np.ndarray, "cell reward"]:
    """Q - V of random play, at each stage and playable pair."""
    task, pairs = problem.task, problem.playable
    values = plan(task, kernel, uniform_policy(task), every_stage=True)
    stages = [
        (look_ahead(task, kernel, values, stage=stage).action_values - own[:, None])[pairs]
        for stage, own in enumerate(values)
    ]
    return np.concatenate(stages)


def _check_family(inputs: Inputs, fitted: Fitted, ranges: Ranges, tests: Points) -> list[str]:
    """The advantages of random play are linear in a reward, and all 0 just if it is trivial."""
    found, axes = _advantages(inputs.problem, fitted.mean.kernel), tests.shape[1]
    base, size = found[:, 0], max(abs(found).max(), inputs.problem.task.size.max())
    slopes = found[:, 1 : axes + 1] - base[:, None]

    def vanishes(advantages: np.ndarray) -> bool:
        return abs(advantages).max() <= _ROUNDING * size

    if not vanishes(base[:, None] + slopes @ tests.T - found):
        ranges.formula.refuse(
            "it is not linear in the parameters. Give each product or power a parameter of its "
            "own, or screen a reward_grid, or use infer."
        )
    if isinstance(inputs.settings.objective, Entropy):  # the zero reward then asks for random play
        return []
    flattest = lsq_linear(slopes / size, -base / size, (0, 1), method="bvls", tol=1e-14).x
    if vanishes(base + slopes @ flattest):
        ranges.formula.refuse(
            f"all policies tie at {ranges.describe(flattest)}, so that reward, and any near it, "
            "fits every expert. Fix one weight: write a number other than 0 for it in the formula."
        )
    absolute = inputs.settings.scale == "absolute" and inputs.settings.objective == "return"
    if absolute and vanishes(base + slopes @ np.linalg.lstsq(slopes, -base)[0]):
        return [
            "These parameters can scale the whole reward, and a smaller reward always has a "
            'smaller C. Fix one weight, or use scale="relative".'
        ]
    return []


def _probes(points: Points, family: Inputs, found: Findings) -> Probes:
    """The screen's figures, and the shortfall on the mean model with its gradient."""
    task, settings, mean = family.problem.task, family.settings, found.fitted.mean
    optimal = optimal_policy(found.job.guard.optimum, mean.kernel)

    def returns(corner: int) -> list[np.ndarray]:
        """Of each point's optimal policy, the expert and random play, under a corner's reward."""
        at = np.full(len(points), corner)
        one = replace(
            task, pair=task.pair[..., at], arrival=task.arrival[..., at], size=task.size[at]
        )
        others = mean.policy, uniform_policy(task).policy
        ours = mean.start @ plan(one, mean.kernel, optimal)[0]
        return [ours, *(policy_return(one, mean.kernel, own, mean.start) for own in others)]

    ours, theirs, random = np.stack([returns(c) for c in range(points.shape[1] + 1)], axis=-1)
    unit = np.ones_like(ours)
    if settings.scale == "relative" or settings.objective == "ratio":
        unit = ours - random if settings.scale == "relative" else ours
    lead = ours - theirs - settings.suboptimality[1] * unit

    def at_points(corners: Float[np.ndarray, "point corner"]) -> tuple[np.ndarray, Points]:
        slope = corners[:, 1:] - corners[:, :1]
        return corners[:, 0] + (slope * points).sum(axis=1), slope

    figures = quoted(found.shortfalls, settings)
    return Probes(points, figures["lower"], figures["estimate"], *at_points(lead), *at_points(unit))
