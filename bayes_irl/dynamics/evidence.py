"""The logs, and what the user has said of the process that they come from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import (
    Counts,
    Space,
    count_decisions,
    count_starts,
    count_transitions,
    expert_rows,
    space_of,
)
from bayes_irl.data.labels import levels, positions, unite
from bayes_irl.data.log import UNKNOWN, Log, concatenate, has_outcome, place, with_states
from bayes_irl.dynamics.known import MDP, arrays_of
from bayes_irl.dynamics.rules.branches import Branches, expand
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.task import Support


@dataclass(frozen=True, eq=False)
class Evidence:
    """Logs with common labels. Every state has a legal action and every pair a support."""

    expert: Log
    behavior: Log | None
    space: Space
    legal: Bool[np.ndarray, "state action"]
    support: Support
    branches: Branches | None = None  # of a `Dynamics`, which has widened the space

    @property
    def logs(self) -> tuple[Log, ...]:
        return (self.expert,) if self.behavior is None else (self.expert, self.behavior)

    @property
    def pooled(self) -> Log:
        return self.expert if self.behavior is None else concatenate(self.expert, self.behavior)

    @property
    def playable(self) -> Bool[np.ndarray, "state action"]:
        """The legal pairs of the states in which the process may go on."""
        return self.legal & self.space.goes_on[:, None]

    @property
    def layered(self) -> bool:
        """Whether the state tells the stage, so that policies and values need no stage axis."""
        return self.branches is not None and self.branches.layout.empty.layers is not None

    @property
    def followed(self) -> Bool[np.ndarray, " state"]:
        """The states that have rows of their own. Rules stop at the horizon."""
        return self.space.goes_on if self.branches is None else self.branches.stage >= 0

    def decided(self, stages: int) -> Bool[np.ndarray, "#stage state"]:
        """Where a policy with so many stages can be asked to decide."""
        if self.branches is None:
            return self.space.goes_on[None]
        stage = np.arange(stages)[:, None]
        if self.layered:
            own: Any = self.branches.own_stage
            return (own >= 0) & ((own == stage) | (stages == 1))
        return (self.branches.stage >= 0) & ((self.branches.stage <= stage) | (stages == 1))

    def counts(self, horizon: int | None = None) -> Counts:
        seen = count_transitions(self.pooled, self.space)
        state, action = np.divmod(seen.entries.row, len(self.space.actions))
        return Counts(
            state=state,
            action=action,
            next_state=self.space.next_state[seen.entries.outcome],
            terminated=self.space.terminated[seen.entries.outcome],
            count=seen.count,
            decisions=count_decisions(self.expert, horizon)[0],
            starts=count_starts(self.expert),
            legal=self.legal.copy(),
            states=self.space.states,
            actions=self.space.actions,
            went_on=np.reshape(seen.went_on, self.space.shape),
            expert=expert_rows(self.expert, horizon),
            episodes=self.expert.episodes,
            horizon=horizon,
        )


def gather(
    expert: Any,
    behavior: Any = None,
    *,
    legal: Any = None,
    support: str | None = None,
    known: MDP | None = None,
) -> Evidence:
    """Unite the logs' labels, and check the logs against `legal` and `support`."""
    logs = [expert] if behavior is None else [expert, behavior]
    for name, log in zip(("expert", "behavior"), logs, strict=False):
        if not isinstance(log, Log):
            raise InputError(f"{name} must be a log, not {type(log).__name__}. See read_log.")
    logs = list(unite(*logs))
    if known is None:
        space = space_of(*logs)
    else:
        logs = [_numbered(log, known) for log in logs]
        space = _known_space(logs, known)
    mask = legal_mask(legal, space)
    for log in logs:
        _refuse(log, ~mask[log.state, log.action], "legal forbids", "legal")
    space, mask = _without_dead_ends(space, mask, logs)
    possible = support_of(support, space)
    for log in logs if support is not None else ():
        group = possible.group[log.state, log.action]
        inside = possible.mask[group, space.outcome(log.next_state, log.terminated)]
        _refuse(log, has_outcome(log) & ~inside, "has an outcome outside the support,", "support")
    possible = _filled(possible, space, mask)
    return Evidence(logs[0], None if behavior is None else logs[1], space, mask, possible)


def with_rules(evidence: Evidence, dynamics: Dynamics, legal: Any, horizon: int | None) -> Evidence:
    """The evidence over all the states that the rules reach. The support stays free of them."""
    legal = legal if isinstance(legal, str | None) else evidence.legal
    logs, space, mask, branches = expand(dynamics, evidence.logs, evidence.space, legal, horizon)
    behavior = None if evidence.behavior is None else logs[1]
    return Evidence(logs[0], behavior, space, mask, support_of(None, space), branches)


def within_logs(
    evidence: Evidence,
) -> tuple[Evidence, Int[np.ndarray, " state"], Int[np.ndarray, " outcome"]]:
    """`with_rules` undone, and where the states and outcomes that are left were before."""
    assert evidence.branches is not None
    wide, named = evidence.space, [evidence.branches.named]
    named += [own for log in evidence.logs for own in (log.state, log.next_state)]
    states = np.setdiff1d(np.concatenate(named), [UNKNOWN])
    moved = states.searchsorted(np.arange(len(wide.states)))
    logs = [with_states(log, wide.states[states], moved) for log in evidence.logs]
    space, legal = _without_dead_ends(space_of(*logs), evidence.legal[states], logs)
    space = replace(space, goes_on=space.goes_on & wide.goes_on[states])
    outcomes = wide.outcome(np.append(states, [UNKNOWN])[space.next_state], space.terminated)
    behavior = None if evidence.behavior is None else logs[1]
    return Evidence(logs[0], behavior, space, legal, support_of(None, space)), states, outcomes


RESULT_NAMES = (
    *("chain", "draw", "reward", "log_score"),
    *("noncompatibility", "plain", "best", "worst", "optimal_return", "expert_return"),
)
"""Names in ArviZ's posterior that a model's own variables cannot have."""


def label(labels: pd.Index, position: Any) -> Any:
    """One label, as a plain Python value."""
    return labels[[position]].tolist()[0]


def coordinate(labels: pd.Index) -> np.ndarray:
    """Labels for ArviZ and netCDF. Numbers stay numbers, and any other label becomes text."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy()
    rows = zip(*(column.tolist() for column in levels(labels)), strict=True)
    return np.array([", ".join(map(str, row)) for row in rows], object)


def outcome_coordinate(space: Space) -> np.ndarray:
    """Each outcome as text, and then "elsewhere"."""
    states = [str(state) for state in coordinate(space.states).tolist()]
    endings = ["(end)" if at == UNKNOWN else f"{states[at]} (end)" for at in space.endings]
    return np.array([*states, *endings, "(elsewhere)"], object)


def _known_space(logs: list[Log], known: MDP) -> Space:
    """The model's states and endings, and any further ending that the logs show."""
    space, modelled = space_of(*logs), arrays_of(known).space
    goes_on = modelled.goes_on.copy()
    for log in logs:
        _refuse_impossible(log, known)
        goes_on[log.state] = True
    return replace(space, endings=np.union1d(space.endings, modelled.endings), goes_on=goes_on)


def _numbered(log: Log, known: MDP) -> Log:
    """The log with the labels of a known model, 0..n-1."""
    codes, labels = {}, {}
    for kind, size in (("states", known.n_states), ("actions", known.n_actions)):
        own = getattr(log, kind)
        labels[kind] = pd.RangeIndex(size, name=own.names[0])
        codes[kind] = positions(own, labels[kind]) if own.nlevels == 1 else np.full(1, UNKNOWN)
        if (codes[kind] == UNKNOWN).any():
            raise InputError(
                f"{log.source} has {label(own, codes[kind].argmin())!r} among its {kind}, and the "
                f"MDP's are numbered 0 to {size - 1}. Use those numbers in the log."
            )
    return replace(
        with_states(log, labels["states"], codes["states"]),
        actions=labels["actions"],
        action=codes["actions"][log.action],
        declared_states=True,
        declared_actions=True,
    )


def _refuse_impossible(log: Log, known: MDP) -> None:
    """A log need not name its endings as the model does, so only the next state is compared."""
    space, entries, probability, _ = arrays_of(known)
    stages, states, _ = entries.shape
    row = np.ravel_multi_index((log.stage, log.state, log.action), entries.shape, mode="clip")
    own, outcome = entries.row[probability > 0], entries.outcome[probability > 0]
    following, ends = space.next_state[outcome], space.terminated[outcome]
    possible = np.isin(row * (states + 1) + log.next_state, own * (states + 1) + following)
    possible |= log.terminated & np.isin(row, own[following == UNKNOWN])
    possible |= (log.next_state == UNKNOWN) & np.isin(row, own[ends])
    modelled = space.goes_on[log.state] & ((stages == 1) | (log.stage < stages))
    if (wrong := has_outcome(log) & modelled & ~possible).any():
        at = np.flatnonzero(wrong)[log.row[wrong].argmin()]
        result = "an ending" if log.next_state[at] == UNKNOWN else f"state {log.next_state[at]}"
        raise InputError(
            f"{place(log, at)}: action {log.action[at]} in state {log.state[at]} "
            f"leads to {result}, which has probability 0 in the MDP, as do {wrong.sum():,} of "
            "this log's transitions in all. Mend the row or the MDP, or leave model= out."
        )


def _refuse(log: Log, wrong: Bool[np.ndarray, " decision"], fault: str, argument: str) -> None:
    if wrong.any():
        at = np.flatnonzero(wrong)[log.row[wrong].argmin()]
        raise InputError(
            f"{place(log, at)}: {fault} action "
            f"{label(log.actions, log.action[at])!r} in state "
            f"{label(log.states, log.state[at])!r}. Mend the row, or widen {argument}=."
        )


def _without_dead_ends(
    space: Space, legal: Bool[np.ndarray, "state action"], logs: list[Log]
) -> tuple[Space, np.ndarray]:
    """Nothing goes on to a state with no legal action. Its row is then only a placeholder."""
    stuck = np.logical_not(legal.any(axis=1))
    for log in logs:
        if (into := np.append(stuck, False)[log.next_state] & ~log.terminated).any():
            at = into.argmax()
            raise InputError(
                f"{place(log, at)}: the process goes on to state "
                f"{label(log.states, log.next_state[at])!r}, where no action is legal. "
                "Mark the row in terminated=, or widen legal=."
            )
    return replace(space, goes_on=space.goes_on & ~stuck), legal | stuck[:, None]


def _filled(support: Support, space: Space, legal: Bool[np.ndarray, "state action"]) -> Support:
    empty = np.logical_not(support.mask.any(axis=1))
    if (wrong := empty[support.group] & legal & space.goes_on[:, None]).any():
        state, action = np.argwhere(wrong)[0]
        raise InputError(
            f"support leaves no outcome for action {label(space.actions, action)!r} in state "
            f"{label(space.states, state)!r}, among the states and endings that the logs show. "
            "If it leads to another, declare that in states= or endings=. Otherwise widen support, "
            "or rule the pair out with legal=."
        )
    return Support(np.where(empty[:, None], space.default_support, support.mask), support.group)
