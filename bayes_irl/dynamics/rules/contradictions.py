"""Logged transitions that the rules forbid."""

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl.data.log import UNKNOWN, Log, has_outcome
from bayes_irl.dynamics.rules.applied import Rules, Step
from bayes_irl.rewards.cells import classes

_AT_ONCE = 2_000_000  # branches
_LISTED = 6


def refuse_contradictions(rules: Rules, log: Log) -> None:
    """Every logged transition must have a branch that gives it."""
    rows = np.flatnonzero(has_outcome(log))
    rows = rows[np.argsort(log.row[rows], kind="stable")]
    keys = (log.state, log.action, log.next_state, log.terminated)
    distinct = classes(len(rows), (key[rows] for key in keys))
    parts = np.array_split(
        rows[distinct.first], 1 + len(distinct.first) * rules.branches // _AT_ONCE
    )
    possible = [np.any(_agreement(rules, log, part)[1].all(axis=0), axis=1) for part in parts]
    wrong = rows[~np.concatenate(possible)[distinct.of]]
    if len(wrong):
        at = wrong[0]
        action = ", ".join(
            f"{k} = {v.tolist()[log.action[at]]!r}" for k, v in rules.actions.items()
        )
        raise InputError(
            f"{log.source}, row {log.row[at]}: after {action} in the state "
            f"{rules.describe(rules.logged[log.state[at]])}, {_fault(rules, log, at)} "
            f"The rules forbid {len(wrong):,} of this log's {len(rows):,} transitions."
        )


def _agreement(
    rules: Rules, log: Log, rows: np.ndarray
) -> tuple[Step, Bool[np.ndarray, "column row branch"]]:
    """Where each branch agrees with the log: in each column, and last in whether it ended."""
    following = log.next_state[rows]
    step = rules.step(rules.logged[log.state[rows]], log.action[rows, None], np.ones((1, 1), bool))
    agree = [
        (codes[:, 0] == logged[:, None]) | (following == UNKNOWN)[:, None]
        for codes, logged in zip(step.codes, rules.logged[following].T, strict=True)
    ]
    agree.append(step.ended[:, 0] == log.terminated[rows, None])
    return step, np.stack([np.broadcast_to(a, (len(rows), rules.branches)) for a in agree])


def _fault(rules: Rules, log: Log, at: int) -> str:
    step, agree = _agreement(rules, log, np.array([at]))
    columns = zip(rules.columns.items(), step.codes, rules.logged[log.next_state[at]], strict=True)
    for ((name, column), codes, logged), fits in zip(columns, agree, strict=False):
        if not fits.any():
            labels, formula = column.labels(name).tolist(), rules.formulas[f"next_{name}"]
            given = [repr(labels[code]) for code in dict.fromkeys(codes.ravel())]
            listed = " or ".join(given[:_LISTED]) + " or ..." * (len(given) > _LISTED)
            mend = "give its shock more values" if len(given) > 1 else "add a shock"
            return (
                f'the next {name} is {labels[logged]!r}, but the rule "{formula.text}" gives '
                f"{listed}. Mend the row or the rule, or {mend}."
            )
    if agree[:-1].all(axis=0).any():
        logged, ruled = ("ends", "goes on") if log.terminated[at] else ("goes on", "ends")
        return f"the process {logged}, but by the rules it {ruled}. Mend the row, or terminated=."
    return (
        f"the next state is {rules.describe(rules.logged[log.next_state[at]])}, and no single "
        "value of the shocks gives all of these. Mend the row, or give each rule its own shock."
    )
