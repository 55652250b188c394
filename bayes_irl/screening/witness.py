"""The witness: the best policy on the mean model, and how much of its lead is luck.

A real policy cannot beat J*, so its lead over the expert is a floor for the shortfall. But it was
planned on the rows that judge it, and picks the lucky ones. So in each fold of the transitions a
policy is planned on a model P without that fold, and judged by the fold's frequencies F:

    lead(P) + [lead(P + t (F - P)) - lead(P)] / t.

For small t this is linear in F, so a row with a single held-out visit is judged without bias. The
*optimism* is how far the witness's lead on the mean model exceeds the mean of these.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl.dynamics.dirichlet.folds import STEP
from bayes_irl.dynamics.joint import Draw
from bayes_irl.dynamics.layout import kernel_of
from bayes_irl.dynamics.transitions import TransitionPosterior
from bayes_irl.planning import host, planner
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.planning.planner import OPTIMAL, WORST, Strategy
from bayes_irl.planning.task import Task
from bayes_irl.planning.values import sweeps_first
from bayes_irl.rewards.task import restricted
from bayes_irl.screening.solver import MEAN_TOLERANCE
from bayes_irl.uncertainty.draws import Stream, generator, map_draws
from bayes_irl.uncertainty.intervals import PerReward, fold_deals
from bayes_irl.uncertainty.rows import round_size


class _Trial(NamedTuple):
    """What a witness is planned for, and whom it must beat."""

    optimum: Task
    wary: Strategy
    task: Task
    expert: Float[Any, "#stage state action"]
    start: Float[Any, " state"]

    def lead(self, policy: Strategy, kernel: Kernel, by: Any) -> Any:
        """`by` is the planner, or its front for the host."""
        options = {"tolerance": MEAN_TOLERANCE}
        ours = self.start @ by.plan(self.task, kernel, policy, **options)[0]
        return ours - by.policy_return(self.task, kernel, self.expert, self.start, **options)


class Witness(NamedTuple):
    policy: Strategy
    trial: _Trial


def _leads_in_fold(
    shared: tuple[_Trial, Layout, Float[Array, "fold 2 entry"]], fold: Array
) -> Float[Array, "2 reward"]:
    """Of a policy that is planned on the fold's first model, on that and on its second."""
    trial, layout, models = shared
    policy = planner.optimal_policy(trial.optimum, layout.kernel(models[fold, 0]), trial.wary)
    return jax.lax.map(lambda own: trial.lead(policy, layout.kernel(own), planner), models[fold])


def _leads_on_host(trial: _Trial, layout: Layout, models: tuple) -> list[PerReward]:
    kernels = [kernel_of(layout, own) for own in models]
    policy = host.optimal_policy(trial.optimum, kernels[0], trial.wary)
    return [trial.lead(policy, kernel, host) for kernel in kernels]


def _leads_in_deal(
    trial: _Trial, layout: Layout, folds: list[tuple[np.ndarray, np.ndarray]]
) -> Float[np.ndarray, "fold 2 reward"]:
    if not layout.empty.dense or sweeps_first(trial.task):
        # These solvers take seconds to compile, and the host has them already.
        return np.array([_leads_on_host(trial, layout, models) for models in folds])
    entries = len(folds[0][0])
    padding = (0, 0), (0, 0), (0, round_size(entries) - entries)  # so that logs share a program
    shared = trial, layout, np.pad(folds, padding)
    return host.converged(map_draws(_leads_in_fold, shared, range(len(folds)), effort="least"))


def find_witness(
    task: Task, optimum: Task, transitions: TransitionPosterior, mean: Draw
) -> Witness:
    wary, uncovered = OPTIMAL, transitions.uncovered
    if uncovered is not None and optimum.horizon is None:
        optimum = restricted(optimum, ~uncovered)  # a worst outcome could trap it forever
    elif uncovered is not None:
        wary = OPTIMAL.sending(1.0 * uncovered, WORST)
    trial = _Trial(optimum, wary, task, mean.policy, mean.start)
    return Witness(host.optimal_policy(optimum, mean.kernel, wary), trial)


def find_optimism(witness: Witness, transitions: TransitionPosterior) -> PerReward:
    """The deals do not depend on the screen's seed. A trusted model has no folds."""
    (policy, trial), rng = witness, generator(0, Stream.FOLDS)
    deals = (list(transitions.folds(rng)) for _ in range(fold_deals(len(transitions.entries.row))))
    leads = [_leads_in_deal(trial, transitions.layout, folds) for folds in deals if folds]
    if not leads:
        return np.zeros(len(trial.task.size))
    hoped, moved = np.mean(leads, axis=(0, 1))
    judged = hoped + (moved - hoped) / STEP
    return np.maximum(trial.lead(policy, transitions.mean, host) - judged, 0)
