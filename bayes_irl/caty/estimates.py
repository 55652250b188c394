"""CATY-OFF-IRL's plug-in estimates (Lazzati et al. 2025, Algorithm 3, lines 1-19)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.data.counts import Entries, TransitionCounts, count_decisions, count_starts
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.planning.host import BEST, WORST, Strategy, plan
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import RewardProblem, refuse_unbounded
from bayes_irl.rewards.returns import Episodes, episodes
from bayes_irl.rewards.task import restricted

PerReward = Float[np.ndarray, " reward"]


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
        weight += ~weight.any(axis=-1, keepdims=True) * fallback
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
