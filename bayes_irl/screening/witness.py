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
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl.dynamics.dirichlet import folds
from bayes_irl.dynamics.joint import Draw
from bayes_irl.dynamics.transitions import TransitionPosterior
from bayes_irl.planning import host, planner
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.planning.planner import OPTIMAL, WORST, Strategy
from bayes_irl.planning.task import Task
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

    def lead(self, policy: Strategy, kernel: Kernel, by: Any = planner) -> Any:
        """`by` is the planner, or its front for the host."""
        options = {"tolerance": MEAN_TOLERANCE}
        ours = self.start @ by.plan(self.task, kernel, policy, **options)[0]
        return ours - by.policy_return(self.task, kernel, self.expert, self.start, **options)


def _judged(
    shared: tuple[_Trial, Layout, Float[Array, "fold 2 entry"]], fold: Array
) -> Float[Array, " reward"]:
    trial, layout, models = shared
    policy = planner.optimal_policy(trial.optimum, layout.kernel(models[fold, 0]), trial.wary)
    hoped, moved = jax.lax.map(
        lambda model: trial.lead(policy, layout.kernel(models[fold, model])), jnp.arange(2)
    )
    return hoped + (moved - hoped) / folds.STEP


def _fold_models(transitions: TransitionPosterior) -> Float[np.ndarray, "fold 2 entry"]:
    """Padded, so that similar logs share a program. The deals do not depend on the seed."""
    rng, entries = generator(0, Stream.FOLDS), len(transitions.entries.row)
    deals = fold_deals(entries)
    models, made = np.zeros((deals * folds.FOLDS, 2, round_size(entries))), 0
    for _ in range(deals):
        for pair in transitions.folds(rng):
            models[made, :, :entries] = pair
            made += 1
    return models[:made]


def find_witness(
    task: Task, optimum: Task, transitions: TransitionPosterior, mean: Draw
) -> Witness:
    wary, uncovered = OPTIMAL, transitions.uncovered
    if uncovered is not None and optimum.horizon is None:
        optimum = restricted(optimum, ~uncovered)  # a worst outcome could trap it forever
    elif uncovered is not None:
        wary = OPTIMAL.sending(1.0 * uncovered, WORST)
    trial = _Trial(optimum, wary, task, mean.policy, mean.start)
    policy, models = host.optimal_policy(optimum, mean.kernel, wary), _fold_models(transitions)
    if not len(models):
        return Witness(policy, np.zeros(len(task.size)))
    shared = trial, transitions.layout, models
    leads = host.converged(map_draws(_judged, shared, range(len(models)), effort="least"))
    optimism = trial.lead(policy, mean.kernel, host) - leads.mean(axis=0)
    return Witness(policy, np.maximum(optimism, 0))
