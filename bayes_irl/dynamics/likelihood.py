"""The log-likelihood of each logged episode, for cross-validation."""

import numpy as np
import xarray as xr
from jaxtyping import Float

from bayes_irl._util.arviz_data import by_chain
from bayes_irl.data.log import has_outcome
from bayes_irl.dynamics.dirichlet.guesses import Lookup
from bayes_irl.dynamics.dirichlet.policy import Policy
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted

_TINY = np.finfo(float).tiny  # an event that a model rules out costs 708 nats, not infinity


class EpisodeLikelihood:
    """Both logs' transitions and the expert's decisions, given each episode's first state.

    Episodes are numbered through the expert's log and then the behavior log.
    """

    def __init__(self, evidence: Evidence, fitted: Fitted, horizon: int | None) -> None:
        log, space, entries = evidence.pooled, evidence.space, fitted.transitions.entries
        self.episodes, outcomes = len(log.episodes), len(space.next_state)
        staged = entries.shape[0] > 1
        moved = has_outcome(log) & (log.stage * staged < entries.shape[0])
        state, action = log.state[moved], log.action[moved]
        row = np.ravel_multi_index((log.stage[moved] * staged, state, action), entries.shape)
        outcome = space.outcome(log.next_state[moved], log.terminated[moved])
        cell = entries.row * (outcomes + 1) + entries.outcome
        place = Lookup(np.sort(cell), np.argsort(cell))
        self.listed, self.elsewhere = (
            place.get(row * (outcomes + 1) + which, len(cell)).astype(int)
            for which in (outcome, outcomes)
        )
        shared = fitted.transitions.layout.empty.shared
        within = evidence.support.mask @ shared
        self.onward = shared[outcome] / within[evidence.support.group[state, action]]

        expert = evidence.expert
        decided = expert.stage < (horizon or np.inf)
        self.stage, self.state = expert.stage[decided], expert.state[decided]
        self.action = expert.action[decided]
        self.episode = np.concatenate([log.episode[moved], expert.episode[decided]])

    def of(
        self, probabilities: Float[np.ndarray, " entry"], policy: Policy
    ) -> Float[np.ndarray, " episode"]:
        probabilities = np.append(probabilities, 0)
        moves = probabilities[self.listed] + probabilities[self.elsewhere] * self.onward
        choices = policy[np.minimum(self.stage, len(policy) - 1), self.state, self.action]
        logs = np.log(np.maximum(np.concatenate([moves, choices]), _TINY))
        return np.bincount(self.episode, logs, self.episodes)


def likelihood_group(values: Float[np.ndarray, "draw episode"]) -> xr.Dataset:
    return by_chain({"log": (("episode",), values)}, {"episode": np.arange(values.shape[1])})
