"""Transfer from a fixed log, whose labels are matched to the target's numbers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl._util.arguments import choice, flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.data.labels import positions
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import gather
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.choices import NAMES
from bayes_irl.transfer.discounted import checked_discounts, discounted
from bayes_irl.transfer.expert import LoggedExpert
from bayes_irl.transfer.feasible import Chooser
from bayes_irl.transfer.learned import Learned, Logged, Setting


def from_log(
    expert: Log,
    target: MDP,
    *,
    discount: float,
    target_discount: float | None = None,
    behavior: Log | None = None,
    irl: str | Chooser = "max-gap",
    state_only: bool = True,
    slip_ratio: float = 0.5,
    delta: float = 0.1,
    seed: int = 0,
) -> Learned:
    """Choose a reward in [0, 1] that explains a logged expert, for use in `target`.

    Both ε allow for the pairs that the logs do not cover, and for doubt about what the expert does.

    Args:
        expert: The expert's decisions in the source, from `read_log`.
        target: The known MDP in which the reward will be used. Labels that are its numbers are
            matched by number, and others by the order declared in `read_log`.
        discount: The expert's discount.
        target_discount: The discount in the target. By default, the expert's.
        behavior: A second log from the source, of any policy. It informs the transitions alone.
        irl: How one feasible reward is picked: see `FeasibleSet.choose`.
        state_only: Whether the reward ignores the action.
        slip_ratio: An action counts as optimal if the expert plays it at least this many times
            as often as its favourite in that state.
        delta: The probability with which each ε may be wrong.
        seed: The same seed gives the same result.
    """
    discount, target_discount = checked_discounts(discount, target_discount)
    model = discounted(target, target_discount, "target").endless("target")
    model.check_room(target.n_states)
    evidence = gather(expert, behavior)
    log, counts = evidence.expert, evidence.counts()
    states, state = _matched(log, "states", target.n_states)
    actions, action = _matched(log, "actions", target.n_actions)
    endings = evidence.space.endings
    if (endings == UNKNOWN).any() or evidence.space.goes_on[endings].any():
        raise InputError(
            f"{log.source} has episodes that end in no state of their own. Transfer treats an "
            "ending as a state that is never left, so name it in a next_state= column."
        )
    moves, decisions = np.zeros((*model.shape, len(states)), int), np.zeros(model.shape, int)
    moves[state[counts.state], action[counts.action], state[counts.next_state]] = counts.count
    decisions[np.ix_(state, action)] = counts.decisions
    logged = LoggedExpert(decisions, number(slip_ratio, "slip_ratio", most=1, strict=True))
    setting = Setting(
        expert=logged.policy,
        discount=discount,
        target=model,
        strategy="posterior",
        irl=irl if callable(irl) else choice(irl, "irl", NAMES),
        state_only=flag(state_only, "state_only"),
        delta=number(delta, "delta", most=1, strict=True),
        logged=Logged(states, actions, logged, ~np.isin(range(len(states)), state[endings])),
    )
    found = Learned(setting, moves, whole_number(seed, "seed", least=0))
    if found.degenerate:
        warnings.warn(
            "The reward is degenerate: every policy is optimal for it in the estimated source. Add "
            "a behavior= log that tries the other actions, or pass state_only=False if rewards "
            "may depend on the action.",
            stacklevel=2,
        )
    return found


def _matched(log: Log, kind: str, size: int) -> tuple[pd.Index, Int[np.ndarray, " label"]]:
    """Labels for the target's states or actions, and where each of the log's is among them."""
    own: Any = getattr(log, kind)
    numbers = pd.RangeIndex(size, name=own.names[0])
    found = positions(own, numbers) if own.nlevels == 1 else np.full(1, UNKNOWN)
    if len(set(found) - {UNKNOWN}) == len(found):
        return numbers, found
    if getattr(log, f"declared_{kind}") and len(own) == size:
        return own, np.arange(size)
    raise InputError(
        f"{log.source} has {len(own):,} {kind}, such as {own.tolist()[-1]!r}, and the target's are "
        f"numbered 0 to {size - 1}. List all {size:,} labels in the target's order, with "
        f"read_log({kind}=[...])."
    )
