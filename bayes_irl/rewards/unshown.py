"""Rewards with a prize in a state which the logs never show.

Learned dynamics hardly ever lead there, so such a prize would count for nothing, and the expert
would seem to lose nothing by missing it. The state is either declared, or only named in a formula.
An ending is such a state, if the logs show none.
"""

import ast
import copy
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np
from jaxtyping import Float

from bayes_irl.data.formula import Formula
from bayes_irl.data.log import Log, has_outcome
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.formulas import split
from bayes_irl.rewards.problem import RewardProblem, Unshown
from bayes_irl.rewards.task import possible_cells

_PROBES = 64  # cells on which a formula is tried, to tell a prize from a penalty


def find_unshown(
    rewards: Mapping[str, Any], problem: RewardProblem, log: Log
) -> dict[int, Unshown]:
    """By the reward's position. A declared state counts if its prize exceeds all else."""
    space = problem.space
    span, prize = _beyond_the_log(problem, log)
    found = {}
    for reward in np.flatnonzero(prize.max(axis=0) > span).tolist():
        state = space.next_state[prize[:, reward].argmax()]
        where = f"state {space.states[[state]].tolist()[0]!r}"
        found[reward] = Unshown(where, prize[:, reward].max(), bool(span[reward] == 0))
    conditions = _Conditions(Domain(space, problem.task.horizon, matters=False))
    for reward, form in enumerate(rewards.values()):
        alone = bool(span[reward] == 0)
        for where, gain in conditions.unmet_in(form):
            if (gain > 0).any() or (alone and gain.any()):
                found[reward] = Unshown(where, np.inf, alone)
    return found


def _beyond_the_log(
    problem: RewardProblem, log: Log
) -> tuple[Float[np.ndarray, " reward"], Float[np.ndarray, "outcome reward"]]:
    """How much each reward varies where the log has been, and how much higher it is elsewhere."""
    task, space = problem.task, problem.space
    shown = np.zeros(len(space.next_state), bool)
    shown[space.outcome(log.next_state, log.terminated)[has_outcome(log)]] = True
    shown[log.state] = True
    playable, possible = possible_cells(task, space.goes_on)
    span, prize = np.zeros(len(task.size)), np.zeros((len(shown), len(task.size)))
    for table, cells in ((task.pair, playable), (task.arrival, possible)):
        high = table.max(axis=(0, 1), where=cells[..., None], initial=-np.inf)
        low = table.min(axis=(0, 1), where=cells[..., None], initial=np.inf)
        if (known := shown[: len(high)] & cells.any(axis=0)).any():
            span += high[known].max(axis=0) - low[known].min(axis=0)
            prize[: len(high)] += np.maximum(high - high[known].max(axis=0), 0)
    return span, prize


class _Conditions:
    """Finds the conditions on a state that no state of the domain meets."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.never = domain, dict[str, bool]()
        self.formulas: dict[str, list] = {}
        self.sides = [set(domain.on(axis)) for axis in ("state", "next_state")]
        self.unmet_endings = [] if len(domain.space.endings) else domain.on("terminated")
        rng = np.random.default_rng(0)
        self.probes = {name: rng.choice(labels, _PROBES) for name, labels in domain.labels.items()}
        self.probes |= dict.fromkeys(self.unmet_endings, np.zeros(_PROBES, bool))

    def unmet_in(self, form: Any) -> Iterator[tuple[str, Float[np.ndarray, " probe"]]]:
        """Each such place in words, and what the reward would gain there."""
        if isinstance(form, Linear):
            for weight, feature in zip(form.weights, form.features.values(), strict=True):
                yield from ((text, weight * gain) for text, gain in self.unmet_in(feature))
        elif isinstance(form, str):
            if form not in self.formulas:
                formula = Formula(form, "a reward", self.domain.space.orders)
                self.formulas[form] = list(self._unmet(formula))
            yield from self.formulas[form]

    def _unmet(self, formula: Formula) -> Iterator[tuple[str, Float[np.ndarray, " probe"]]]:
        places: dict[ast.AST, str] = {}
        for node in ast.walk(formula.tree):
            if isinstance(node, ast.Name) and node.id in self.unmet_endings:
                places[node] = "an ending"
            elif _is_condition(node) and self._is_never(formula.part(node)):
                places[node] = f"a state with {ast.unparse(node)}"
        if not places:
            return
        for term in reversed(split(formula, formula.names)):  # a long sum is too deep to copy
            if not term.names <= self.probes.keys():  # it reads a covariate
                continue
            for node in (node for node in ast.walk(term.tree) if node in places):
                holding = copy.deepcopy(term.tree, memo={id(node): ast.Constant(True)})
                gain = term.part(holding).unchecked(self.probes) - term.unchecked(self.probes)
                yield places[node], np.nan_to_num(gain)

    def _is_never(self, condition: Formula) -> bool:
        if not (condition.names and any(condition.names <= side for side in self.sides)):
            return False
        if (key := ast.dump(condition.tree)) not in self.never:
            self.never[key] = not condition.unchecked(self.domain.labels).any()
        return self.never[key]


def _is_condition(node: ast.AST) -> TypeGuard[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.BitAnd):
        return _is_condition(node.left) and _is_condition(node.right)
    return isinstance(node, ast.Compare | ast.BoolOp)
