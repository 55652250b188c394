"""The shortfall in a linear MDP: its posterior, and the guard's floors and ceilings.

For any policy π, J^π - J^expert is the expert's mean discounted sum of V^π(s) - Q^π(s, a). That
holds for a mixed population too, it uses the expert's own start, and errors that all actions share
cancel. A draw reweighs the clusters. To first order, this moves each regression by its reweighted
residuals, and the expert's states then take the best action under the moved Q.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bayes_irl.linear_mdp.expert import Bootstrap, Draws, Expert
from bayes_irl.linear_mdp.planner import LinearChain, LinearModel, LinearValues, PerPair, largest
from bayes_irl.linear_mdp.ranges import RangedReward
from bayes_irl.planning.host import BEST, WORST
from bayes_irl.uncertainty.intervals import UNSEEN

_SPLITS = 3  # into halves, so that the floor hangs little on any one
_STRETCH = 0.15  # of the floors below their median: the halves' errors are not independent
_CELLS = 1_000_000  # action values held at a time


class LinearEstimates(NamedTuple):
    """For one reward; or, stacked along a last axis, for all."""

    shortfall: Draws
    floor: Draws
    ceiling: Draws
    optimal: Draws
    surplus: Draws  # of the expert's logged return over the model's
    plug_in: Any
    caty: Any
    unit: Any
    stable: Any


class LinearPosterior:
    """The first `size` decisions of the model's log are the expert's."""

    def __init__(self, model: LinearModel, size: int, weights: Bootstrap, seed: int) -> None:
        self.model, self.weights, self.expert = model, weights, Expert(model, size, weights)
        rng, (groups, draws) = np.random.default_rng([seed, 1]), weights.weights.shape
        self.unseen = rng.beta(UNSEEN, self.expert.clusters, draws)  # of the expert's episodes
        group = weights.groups(len(model.log))
        sides = [rng.permutation(groups)[group] % 2 for _ in range(_SPLITS)]
        self.halves = [
            [replace(model, weight=model.weight * (side == half)) for half in (0, 1)]
            for side in sides
        ]
        self.occupancy = self.expert.spread(self.expert.visits)
        self.start = self.expert.spread(self.expert.start).sum(axis=1)
        self.uniform = LinearChain(model, model.legal / model.legal.sum(axis=1, keepdims=True))

    def estimates(self, ranged: RangedReward, bonus: float = 0) -> LinearEstimates:
        """`bonus` is CATY's β for this reward."""
        model, expert, reward = self.model, self.expert, ranged.reward
        best = model.solve(reward)
        lucky = model.solve(ranged.lucky(model, best), best.action_values)
        chain, noise = LinearChain(model, best.policy), model.noise(reward, best)
        moved = chain.weights(self.weights.by_group(noise)) @ (self.weights.weights - 1)
        regret, change = self._regret(best), self._change(best, moved)
        ceiling = np.maximum(
            expert.total(regret, BEST) + change,
            expert.total(self._regret(lucky), BEST) + self._change(lucky, moved),
        )
        steps = 1 / (1 - model.discount) if model.horizon is None else model.horizon
        worst = min(steps * self._regret(lucky)[model.legal].max(), np.ptp(reward.limits[:, 0]))
        leads = [self._lead(ranged, *two) for pair in self.halves for two in (pair, pair[::-1])]
        floor = (1 - self.unseen) * np.mean(leads, axis=0)
        optimal = expert.mean(expert.start * best.values[model.nodes.here[: expert.size]])
        optimal += self.weights.noise(noise * chain.influence(self.start[:, None] * best.policy))
        surplus = expert.logged * (model.weight * model.residuals(reward, best))[: expert.size]
        hopeful = best
        if bonus:
            hopeful = model.solve(reward._replace(pair=reward.pair + bonus * model.leverage**0.5))
        lead = (self.occupancy * (best.values[:, None] - best.action_values)).sum()
        return LinearEstimates(
            shortfall=expert.total(regret) + change,
            floor=floor - _STRETCH * np.maximum(np.median(floor) - floor, 0),
            ceiling=ceiling + self.unseen * np.maximum(worst - ceiling, 0),
            optimal=optimal,
            surplus=expert.mean(surplus),
            plug_in=(self.occupancy * regret).sum(),
            caty=lead - surplus.sum() + self.start @ (hopeful.values - best.values),
            unit=self.start @ (best.values - self.uniform.evaluate(reward).values),
            stable=chain.stable and (expert.tail is None or expert.tail.stable),
        )

    def plug_in(self, ranged: RangedReward) -> float:
        """The shortfall with no draws; NaN if the values do not settle."""
        best = self.model.solve(ranged.reward)
        stable = LinearChain(self.model, best.policy).stable
        return (self.occupancy * self._regret(best)).sum() if stable else np.nan

    def _regret(self, found: LinearValues) -> PerPair:
        return largest(found.action_values, self.model.legal)[:, None] - found.action_values

    def _change(self, found: LinearValues, moved: Float[np.ndarray, "stage feature draw"]) -> Draws:
        """How much the expert's regret changes when the weights have moved."""
        model, change = self.model, np.zeros(moved.shape[-1])
        visited, regret = np.flatnonzero(self.occupancy.any(axis=1)), self._regret(found)
        stages = np.split(visited, np.flatnonzero(np.diff(model.nodes.stage[visited])) + 1)
        for nodes in stages:
            parts = -(-len(nodes) * model.legal.shape[1] * len(change) // _CELLS)
            for at in np.array_split(nodes, min(parts, len(nodes))):
                shift = np.tensordot(model.features[at], moved[model.nodes.stage[at[0]]], 1)
                gain = largest(shift - regret[at, :, None], model.legal[at, :, None])
                change += self.occupancy[at].sum(axis=1) @ gain
                change -= np.tensordot(self.occupancy[at], shift, 2)
        return change

    def _lead(self, ranged: RangedReward, planner: LinearModel, judge: LinearModel) -> Draws:
        """How much a witness, planned on one half and judged on the other, beats the expert by."""
        plain = planner.solve(ranged.reward)
        wary = planner.solve(ranged.wary(planner, plain), plain.action_values)
        witness = LinearChain(judge, wary.policy)
        if not witness.stable:
            return np.zeros(self.weights.weights.shape[1])
        found, leads = witness.evaluate(ranged.reward), []
        for reward in (ranged.wary(judge, found), ranged.lucky(judge, found, UNSEEN / 2)):
            doubted = witness.evaluate(reward)
            leads.append(self.expert.total(doubted.values[:, None] - doubted.action_values, WORST))
        mass = self.occupancy.sum(axis=1, keepdims=True) * witness.policy - self.occupancy
        noise = witness.influence(mass) * judge.noise(ranged.reward, found)
        return np.minimum(*leads) + self.weights.noise(noise)
