"""The witness: the best policy on the mean model, and how much of its lead is luck.

A real policy cannot beat J*, so its lead over the expert is a floor for the shortfall. But it was
planned on the rows that judge it, and picks the lucky ones. So in each fold of the transitions a
policy is planned on a model P without that fold, and judged by the fold's frequencies F:

    lead(P) + [lead(P + t (F - P)) - lead(P)] / t.

For small t this is linear in F, so a row with a single held-out visit is judged without bias. The
*optimism* is how far the witness's lead on the mean model exceeds the mean of these.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from bayes_irl.dynamics.dirichlet import folds
from bayes_irl.dynamics.joint import Draw
from bayes_irl.dynamics.layout import kernel_of
from bayes_irl.dynamics.transitions import TransitionPosterior
from bayes_irl.planning.host import OPTIMAL, WORST, Strategy, optimal_policy, plan, policy_return
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.task import restricted
from bayes_irl.screening.solver import TOLERANCE
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import PerReward

_TOLERANCE = TOLERANCE / 100  # as for the draws' guesses


class Witness(NamedTuple):
    policy: Strategy
    optimism: PerReward


def _wary_policy(
    optimum: Task, kernel: Kernel, uncovered: Bool[np.ndarray, "#stage state action"] | None
) -> Strategy:
    if uncovered is None:
        return optimal_policy(optimum, kernel)
    if optimum.horizon is None:  # a worst outcome could trap it forever, so it keeps away
        return optimal_policy(restricted(optimum, ~uncovered), kernel)
    return optimal_policy(optimum, kernel, OPTIMAL.sending(1.0 * uncovered, WORST))


def find_witness(
    task: Task, optimum: Task, transitions: TransitionPosterior, mean: Draw, deals: int
) -> Witness:
    """The deals do not depend on the screen's seed."""

    def lead(policy: Strategy, kernel: Kernel) -> PerReward:
        ours = mean.start @ plan(task, kernel, policy, tolerance=_TOLERANCE)[0]
        return ours - policy_return(task, kernel, mean.policy, mean.start, tolerance=_TOLERANCE)

    def judged(*probabilities: np.ndarray) -> PerReward:
        planned, moved = (kernel_of(transitions.layout, own) for own in probabilities)
        policy = _wary_policy(optimum, planned, transitions.uncovered)
        hoped = lead(policy, planned)
        return hoped + (lead(policy, moved) - hoped) / folds.STEP

    policy = _wary_policy(optimum, mean.kernel, transitions.uncovered)
    rng = generator(0, Stream.FOLDS)
    leads = [judged(*fold) for _ in range(deals) for fold in transitions.folds(rng)]
    if not leads:
        return Witness(policy, np.zeros(len(task.size)))
    return Witness(policy, np.maximum(lead(policy, mean.kernel) - np.mean(leads, axis=0), 0))
