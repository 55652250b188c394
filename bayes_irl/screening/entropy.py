"""How far a log understates its expert's entropy. This is a heuristic: see docs/rewards.md.

Entropy is concave, so noise lowers it. With m decisions among K actions, the frequencies lose about
(K - 1) / 2m nats (Miller and Madow's correction), and a posterior draw loses as much again. Left
alone, that would put `lower` above 0 for a soft-optimal expert's own reward in nearly every log.
"""

from dataclasses import replace

import numpy as np

from bayes_irl.data.counts import count_decisions
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.planning.host import policy_return
from bayes_irl.planning.noise import NoNoise
from bayes_irl.planning.task import Task
from bayes_irl.uncertainty.rows import Recorded


def entropy_bias(evidence: Evidence, task: Task, fitted: Fitted) -> float:
    """The return that a drawn policy loses in this way, for the guard to take off its floor.

    With a horizon, each stage counts apart even under a pooled policy: a soft-optimal expert minds
    the stage, and a dependence too faint for the log to show costs about as much as noise does.
    """
    if not task.noise.smooth or isinstance(fitted.policy, Recorded):
        return 0.0
    made = count_decisions(evidence.expert, task.horizon, by_stage=task.horizon is not None)
    choices, mean = evidence.legal.sum(axis=1), fitted.mean
    nats = np.minimum((choices - 1) / np.maximum(made.sum(axis=2), 1), np.log(choices))
    lost = replace(
        task,
        pair=np.repeat(nats[:, None, :, None], len(task.group), axis=1),
        arrival=np.zeros((1, *task.arrival.shape[1:3], 1)),
        size=np.ones(1),
        noise=NoNoise(),
    )
    return task.noise.temperature * float(
        policy_return(lost, mean.kernel, mean.policy, mean.start)[0]
    )
