"""Declared endings: states in which the process ends, whether or not the log reaches them."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import declared_labels, positions, widened
from bayes_irl.data.log import UNKNOWN, Log, last_rows, with_states
from bayes_irl.data.read.episodes import counted


def declare_endings(log: Log, endings: Any) -> Log:
    """The log with these states as endings. An episode that stops on arriving in one has ended."""
    if not len(endings):
        return log
    labels = declared_labels(endings, log.states.names, "endings")
    new = labels[positions(labels, log.states) == UNKNOWN].tolist()
    if new and log.declared_states:
        raise InputError(
            f"endings= lists {new[0]!r}, which is not among the declared states. "
            f"{suggest(new[0], log.states.tolist())} Or add it to states=."
        )
    notes: tuple[str, ...] = ()
    if new:
        states = widened(log.states, labels)
        log = with_states(log, states, positions(log.states, states))
        notes = (f"The log never shows the ending {', '.join(map(repr, new[:5]))}.",)
    at, last = np.unique(positions(labels, log.states)), last_rows(log)
    arrives = np.zeros(len(log), bool)
    arrives[last] = np.isin(log.next_state[last], np.setdiff1d(at, log.state))
    notes += counted(
        "Episodes that stop in a declared ending count as ended", log, arrives & ~log.terminated
    )
    notes += counted(
        "Decisions are made in a declared ending, so the process may also go on there",
        log,
        np.isin(log.state, at),
    )
    return replace(log, endings=at, terminated=log.terminated | arrives, notes=log.notes + notes)
