"""CATY as printed, with no posterior (Lazzati et al. 2025, Algorithms 2 and 3).

`estimate` is lines 1-19 of Algorithm 3, which a screen also uses. `classify` is the whole of both.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats

from bayes_irl._util.arguments import flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import (
    Entries,
    TransitionCounts,
    count_decisions,
    count_starts,
    count_transitions,
    episode_keys,
    first_rows,
)
from bayes_irl.data.log import Log, check_origin, take
from bayes_irl.dynamics.evidence import Evidence, gather
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.planning.host import BEST, WORST, Strategy, plan
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.covariates import holding, states_for
from bayes_irl.rewards.problem import (
    Objective,
    RewardProblem,
    check_length,
    check_suboptimality,
    is_pair,
    least_noncompatibility,
    most_noncompatibility,
    pose,
    refuse_unbounded,
)
from bayes_irl.rewards.task import Episodes, episodes, restricted, settle
from bayes_irl.uncertainty.intervals import PerReward

_SURPRISE = 1e-3  # the p-value below which two logs are taken to start differently
_OTHER_START = (
    " The expert starts elsewhere than the explored episodes, whose start this J* uses, so the "
    "guarantee does not hold: pass online=False."
)


class Empirical(NamedTuple):
    """Frequencies. An uncovered pair leads where the log's transitions lead, taken together."""

    seen: TransitionCounts
    kernel: Kernel
    policy: Float[np.ndarray, "#stage state action"]
    start: Float[np.ndarray, " state"]
    episodes: Episodes

    @property
    def uncovered(self) -> Bool[np.ndarray, "#stage state action"]:
        return self.seen.uncovered


class Estimates(NamedTuple):
    """The expert's return, and the optimum under the worst and best uncovered dynamics."""

    expert: PerReward
    lowest: PerReward
    highest: PerReward
    fitted: Bool[np.ndarray, " reward"]  # whether `expert` comes from the model, not the episodes


def check_start(expert: Log, horizon: int | None) -> None:
    """C is a shortfall from the start, so the log must show one."""
    check_origin(expert, horizon)
    if (earliest := expert.stage.min()) > 0:
        raise InputError(
            f"{expert.source}: no episode shows stage 0, so the log does not say where the expert "
            f'starts. Raise origin= by {earliest}, or give origin="first".'
        )


def empirical(evidence: Evidence, task: Task, seen: TransitionCounts) -> Empirical:
    entries, outcomes = seen.entries, task.support.shape[1]
    kept, empty = ~seen.uncovered.ravel()[entries.row], np.flatnonzero(seen.uncovered)
    row = np.append(entries.row[kept], empty)
    outcome = np.append(entries.outcome[kept], np.full(len(empty), outcomes))
    count = np.append(seen.completed[kept], np.ones(len(empty)))
    order = np.argsort(row, kind="stable")
    shared = np.bincount(entries.outcome, seen.completed, outcomes) + 1e-12
    layout = lay_out(Entries(row[order], outcome[order], entries.shape), shared)
    kernel = kernel_of(layout, (count / np.bincount(row, count)[row])[order])
    starts = count_starts(evidence.expert)
    played = episodes(evidence.expert, evidence.space, task)
    return Empirical(seen, kernel, _policy(evidence, task.horizon), starts / starts.sum(), played)


def _policy(evidence: Evidence, horizon: int | None) -> Float[np.ndarray, "#stage state action"]:
    """The expert's frequencies at each stage; failing those, over all stages; else uniform."""
    weight = count_decisions(evidence.expert, horizon, by_stage=horizon is not None).astype(float)
    for fallback in (weight.sum(axis=0), evidence.legal):
        weight = np.where(weight.any(axis=-1, keepdims=True), weight, fallback)
    weight /= weight.sum(axis=-1, keepdims=True)
    return weight


def estimate(problem: RewardProblem, optimum: Task, model: Empirical) -> Estimates:
    """`optimum` is the problem's task, perhaps with fewer actions allowed."""
    task, expert = problem.task, Strategy(policy=model.policy)
    if task.undiscounted:
        logged = restricted(task, ~model.uncovered)
        visited = (~model.uncovered[0]).any(axis=-1) | (model.start > 0)
        optimal = plan(logged, model.kernel)[0, visited]
        refuse_unbounded(problem, optimal, model.start @ plan(task, model.kernel, expert)[0])
    # No episode shows the entropy of the policy that made it.
    fitted = np.logical_not(model.episodes.whole.all(axis=0)) | task.noise.smooth
    returns = model.episodes.returns.mean(axis=0)
    if fitted.any():
        returns = np.where(fitted, model.start @ plan(task, model.kernel, expert)[0], returns)
    lowest, highest = (
        model.start @ plan(optimum, model.kernel, Strategy(share=model.uncovered, share_to=to))[0]
        for to in (WORST, BEST)
    )
    return Estimates(returns, lowest, np.maximum(highest, lowest), fitted)


@runtime_checkable
class Explored(Protocol):
    """A log from `explore`. It gives its strategy's estimate of each J*, and a warning or ""."""

    def optimal_returns(self, problem: RewardProblem) -> tuple[PerReward, list[str]]: ...


def classify(
    expert: Log,
    rewards: Mapping[str, Any],
    *,
    threshold: float | tuple[float, float],
    horizon: int | None = None,
    discount: float | None = None,
    behavior: Log | None = None,
    suboptimality: tuple[float, float] = (0, 0),
    legal: Any = None,
    objective: Objective = "return",
    pool: bool = False,
    by_stage: bool | None = None,
    split: bool | None = None,
    online: bool | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """CATY's estimates of the best and worst C for each reward, and its two booleans.

    If `behavior` comes from `explore`, J* is its strategy's own estimate (Algorithm 2), best equals
    worst, and a `note` column says where the strategy's guarantee does not hold.

    Args:
        expert: The expert's decisions, from `read_log`.
        rewards: Names and rewards, as in `screen`.
        threshold: The paper's η, which may be negative, or a pair (η for best, η for worst).
        horizon: As in `screen`.
        discount: As in `screen`.
        behavior: The log that the transitions come from; by default, the expert's.
        suboptimality: As in `screen`.
        legal: As in `screen`.
        objective: As in `screen`.
        pool: Whether to add the expert's transitions to those of `behavior`.
        by_stage: Whether each stage has its own dynamics. By default, if there is a horizon.
        split: Whether each stage is estimated from its own share of the episodes. By default, if
            there is a single reward, as in the paper.
        online: False asks for Algorithm 3 on an explored log, as do `pool`, `by_stage` and `split`.
        seed: Seeds the split.
    """
    etas: Any = threshold if is_pair(threshold) else (threshold, threshold)
    eta_best, eta_worst = (number(eta, "threshold", least=-np.inf) for eta in etas)
    allowed, pool = check_suboptimality(suboptimality), flag(pool, "pool")
    seed = whole_number(seed, "seed", least=0)
    by_stage, split, online = (
        None if value is None else flag(value, name)
        for name, value in (("by_stage", by_stage), ("split", split), ("online", online))
    )
    online = _is_online(online, behavior, pool or by_stage is not None or split is not None)
    horizon, discount = check_length(horizon, discount)
    expert, behavior, held = states_for(rewards, [legal], expert, behavior, horizon)
    evidence = gather(expert, behavior, legal=legal, support=holding(held))
    check_start(evidence.expert, horizon)
    problem = pose(
        rewards,
        evidence.space,
        evidence.legal,
        evidence.support,
        horizon=horizon,
        discount=discount,
        objective=objective,
    )
    task = problem.task
    if task.horizon is None and (by_stage or split):
        raise InputError("by_stage and split count stages, so they need horizon=.")
    stages = None if by_stage is False else task.horizon
    log = evidence.pooled if pool else evidence.logs[-1]
    if split or (split is None and not online and stages and len(problem.names) == 1):
        log = _split(log, task.horizon or 1, seed)
    found = estimate(
        problem, task, empirical(evidence, task, count_transitions(log, evidence.space, stages))
    )
    notes: dict[str, list[str]] = {}
    if online and isinstance(evidence.behavior, Explored):
        optimal, warnings = evidence.behavior.optimal_returns(problem)
        elsewhere = _OTHER_START if _start_differently(evidence.logs) else ""
        notes["note"] = [(warning + elsewhere).strip() for warning in warnings]
        found = found._replace(lowest=optimal, highest=optimal)
    least, most = problem.shortfall_range((found.lowest, found.highest), [found.expert] * 2)
    best = least_noncompatibility(least, most, allowed)
    worst = most_noncompatibility(least, most, allowed)
    columns = {
        "caty_best": best,
        "caty_worst": worst,
        "caty_best_ok": best <= eta_best,
        "caty_worst_ok": worst <= eta_worst,
        "expert_return": found.expert,
        "lowest_optimal_return": settle(task, found.lowest),
        "highest_optimal_return": settle(task, found.highest),
        "expert_return_fitted": found.fitted,
    }
    return pd.DataFrame(columns | notes, index=problem.names)


def _is_online(online: bool | None, behavior: Any, offline_options: bool) -> bool:
    possible = isinstance(behavior, Explored) and not offline_options
    if online and not possible:
        raise InputError(
            "online=True needs a behavior log from explore, and no pool, by_stage or split."
        )
    return possible if online is None else online


def _start_differently(logs: tuple[Log, ...]) -> bool:
    starts = np.array([count_starts(log) for log in logs])
    return bool(stats.chi2_contingency(starts[:, starts.any(axis=0)]).pvalue < _SURPRISE)


def _split(log: Log, horizon: int, seed: int) -> Log:
    """Line 3: deal the episodes into one equal share per stage, and keep that stage of each."""
    first = first_rows(log)
    place = np.random.default_rng(seed).permutation(len(first))
    place = place[episode_keys(log)[first].argsort().argsort()]
    stage = np.where(place < len(first) // horizon * horizon, place % horizon, -1)
    return take(log, log.stage == np.repeat(stage, np.diff(first, append=len(log))))
