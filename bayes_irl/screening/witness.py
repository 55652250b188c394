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

from bayes_irl.dynamics.dirichlet import folds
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


class Witness(NamedTuple):
    policy: Strategy
    optimism: PerReward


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


def _fold_leads(
    trial: _Trial, transitions: TransitionPosterior
) -> Float[np.ndarray, "fold 2 reward"]:
    """The deals do not depend on the screen's seed. A trusted model has none."""
    rng, entries, layout = (
        generator(0, Stream.FOLDS),
        len(transitions.entries.row),
        transitions.layout,
    )
    pairs = (pair for _ in range(fold_deals(entries)) for pair in transitions.folds(rng))
    if not layout.empty.dense or sweeps_first(trial.task):
        # These solvers take seconds to compile, and the host has them already.
        return np.array([_leads_on_host(trial, layout, pair) for pair in pairs])
    models = np.array(list(pairs))
    if not len(models):
        return models
    padding = (0, 0), (0, 0), (0, round_size(entries) - entries)  # so that logs share a program
    shared = trial, layout, np.pad(models, padding)
    return host.converged(map_draws(_leads_in_fold, shared, range(len(models)), effort="least"))


def find_witness(
    task: Task, optimum: Task, transitions: TransitionPosterior, mean: Draw
) -> Witness:
    wary, uncovered = OPTIMAL, transitions.uncovered
    if uncovered is not None and optimum.horizon is None:
        optimum = restricted(optimum, ~uncovered)  # a worst outcome could trap it forever
    elif uncovered is not None:
        wary = OPTIMAL.sending(1.0 * uncovered, WORST)
    trial = _Trial(optimum, wary, task, mean.policy, mean.start)
    policy, leads = host.optimal_policy(optimum, mean.kernel, wary), _fold_leads(trial, transitions)
    if not len(leads):
        return Witness(policy, np.zeros(len(task.size)))
    hoped, moved = leads.mean(axis=0)
    judged = hoped + (moved - hoped) / folds.STEP
    return Witness(policy, np.maximum(trial.lead(policy, mean.kernel, host) - judged, 0))
