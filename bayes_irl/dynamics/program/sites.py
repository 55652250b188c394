"""The sites that a program records, checked and turned into parts of the posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Counts, Entries
from bayes_irl.data.log import UNKNOWN
from bayes_irl.dynamics.evidence import Evidence, label
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.program.program import BoundProgram, Values
from bayes_irl.dynamics.transitions import TransitionPosterior, trusted_transitions
from bayes_irl.uncertainty.rows import Recorded

PARTS = ("transitions", "policy", "start")
RECORDED = (*PARTS, "successors", "endings")
_SUM_TOLERANCE = 1e-5  # wide enough for float32 rows


@dataclass(frozen=True, eq=False)
class SiteReader:
    """Rows that nothing can reach, those of illegal pairs and of ending states, are not read."""

    bound: BoundProgram
    evidence: Evidence

    def parts(self, default: Fitted, values: Values) -> Fitted:
        """The default posterior, with each part that `values` records in its place."""
        if "transitions" in values:
            default = replace(default, transitions=self._dynamics(values))
        if "policy" in values and default.policy is not None:
            default = replace(default, policy=Recorded(self._policy(values["policy"])))
        if "start" in values:
            default = replace(default, start=Recorded(self._start(values["start"])))
        return default

    def _place(self, index: tuple) -> str:
        space = self.evidence.space
        named = zip(("state", "action"), (space.states, space.actions), index, strict=False)
        return "".join(f", {axis} {label(labels, at)!r}" for axis, labels, at in named)

    def _error(self, site: str, wrong: np.ndarray, fault: str) -> InputError:
        return self.bound.error(f"{site}{self._place(tuple(np.argwhere(wrong)[0]))}: {fault}")

    def _shaped(
        self, site: str, values: np.ndarray, axes: str, shape: tuple, hint: str = ""
    ) -> None:
        if values.shape[1:] != shape:
            raise self.bound.error(
                f"{site} has shape {values.shape[1:]}, but must have ({axes}) = {shape}.{hint}"
            )

    def _rows(self, site: str, values: np.ndarray, read: np.ndarray) -> np.ndarray:
        """Rows that sum to exactly 1 where they are `read`, and zeros elsewhere."""
        table = np.where(read[..., None], values, 0).astype(float, copy=False)
        total = table.sum(axis=-1)
        negative = np.asarray((table < 0).any(axis=-1))
        if (bad := read & (negative | ~(abs(total - 1) <= _SUM_TOLERANCE))).any():
            at = np.unravel_index(bad.argmax(), bad.shape)
            fault = "a probability is negative" if negative[at] else f"the sum is {total[at]:.6g}"
            raise self.bound.error(
                f"{site}{self._place(at[1:])}: {fault}. Give probabilities that sum to 1."
            )
        table /= np.where(read, total, 1)[..., None]
        return table

    def _policy(self, values: np.ndarray) -> Float[np.ndarray, "draw *stage state action"]:
        legal, live = self.evidence.legal, self.evidence.space.goes_on
        if values.ndim == 4 and self.bound.data.horizon is not None:
            self._shaped(
                "policy", values, "stage, state, action", (self.bound.data.horizon, *legal.shape)
            )
            return self._policy(values.reshape(-1, *legal.shape)).reshape(values.shape)
        self._shaped("policy", values, "state, action", legal.shape)
        policy = self._rows("policy", values, live)
        if (wrong := policy.any(axis=0) & ~legal).any():
            raise self._error("policy", wrong, "it is illegal. Give it 0, as data.legal says.")
        return policy + ~live[:, None] * legal / legal.sum(axis=1, keepdims=True)

    def _start(self, values: np.ndarray) -> Float[np.ndarray, "draw state"]:
        live = self.evidence.space.goes_on
        self._shaped("start", values, "state", live.shape)
        start = self._rows("start", values, np.array(True))
        if (wrong := start.any(axis=0) & ~live).any():
            raise self._error("start", wrong, "no decision can be made there. Give it 0.")
        return start

    def _dynamics(self, values: Values) -> TransitionPosterior:
        space, playable = self.evidence.space, self.evidence.playable
        outcomes, following = len(space.next_state), self._successors(values)
        probabilities = self._rows("transitions", values["transitions"], playable)
        used = np.asarray(probabilities.any(axis=0))
        outcome = self._outcomes(following, self._constant(values, "endings"), used)[used]
        row = np.flatnonzero(used) // used.shape[-1]
        # Slots with one outcome add up, and a row that is not read leads elsewhere.
        unread = np.flatnonzero(~playable)
        cell = np.append(row * (outcomes + 1) + outcome, unread * (outcomes + 1) + outcomes)
        cell, entry = np.unique(cell, return_inverse=True)
        filled = np.pad(probabilities[:, used], ((0, 0), (0, len(unread))), constant_values=1)
        summed = filled @ sparse.eye_array(len(cell), format="csr")[entry]
        entries = Entries(*np.divmod(cell, outcomes + 1), (1, *space.shape))
        return trusted_transitions(entries, np.ascontiguousarray(summed), space)

    def _constant(self, values: Values, site: str) -> np.ndarray | None:
        if site not in values:
            return None
        self._shaped(site, values[site], "state, action, slot", values["transitions"].shape[1:])
        if (values[site] != values[site][0]).any():
            raise self.bound.error(f"{site} changes from draw to draw. List every possible one.")
        return values[site][0]

    def _successors(self, values: Values) -> Int[np.ndarray, "state action slot"]:
        """Each slot's next state. In the dense form, an unnamed ending has the last slot."""
        space, probabilities = self.evidence.space, values["transitions"]
        states = len(space.states)
        if "successors" not in values:
            unnamed = space.endings[space.endings == UNKNOWN]
            slots, axes = np.append(np.arange(states), unnamed), "state, action, next state"
            hint = " The last column is for the endings that name no state." if len(unnamed) else ""
            hint += " For the sparse form, record successors too."
            self._shaped("transitions", probabilities, axes, (*space.shape, len(slots)), hint)
            return np.broadcast_to(slots, probabilities.shape[1:])
        shape = (*space.shape, values["successors"].shape[-1])
        self._shaped("transitions", probabilities, "state, action, slot", shape)
        following = np.asarray(self._constant(values, "successors"))
        known = np.isin(following, np.arange(UNKNOWN, states))
        if (wrong := ~known & self.evidence.playable[..., None]).any():
            fault = f"{following[wrong][0]} is no position in data.states. Give 0 to {states - 1}."
            raise self._error("successors", wrong, fault)
        return np.where(known, following, 0).astype(int)

    def _outcomes(
        self,
        following: Int[np.ndarray, "state action slot"],
        ends: np.ndarray | None,
        used: Bool[np.ndarray, "state action slot"],
    ) -> Int[np.ndarray, "state action slot"]:
        """Unless `ends` says otherwise, a state ends the process if the logs end in it."""
        space = self.evidence.space
        may_end, may_go_on = np.isin(following, space.endings), np.append(space.goes_on, False)
        may_go_on = may_go_on[following]
        unclear = may_end & may_go_on & (ends is None)
        ends = may_end | (following == UNKNOWN) if ends is None else ends != 0
        faults = {
            "the logs both end and go on {}. Record endings, to say which this is.": unclear,
            "no logged episode ends {}. Give that outcome 0, or log it.": ends & ~may_end,
            "the process cannot go on {}. Give that outcome 0.": ~ends & ~may_go_on,
        }
        for fault, wrong in faults.items():
            if (wrong := wrong & used).any():
                state = following[wrong][0]
                where = f"in state {label(space.states, state)!r}"
                where = "without a next state" if state == UNKNOWN else where
                raise self._error("transitions", wrong, fault.format(where))
        return space.outcome(following, ends)

    def contradictions(self, fitted: Fitted, data: Counts) -> Iterator[str]:
        """Logged events that have no probability in any draw."""
        space, entries, mean = self.evidence.space, fitted.transitions.entries, fitted.mean
        moves, size = np.zeros(space.shape, int), len(space.next_state) + 1
        if isinstance(fitted.transitions.rows, Recorded):
            row = np.ravel_multi_index((data.state, data.action), space.shape)
            cell = row * size + space.outcome(data.next_state, data.terminated)
            missing = ~np.isin(cell, entries.row * size + entries.outcome)
            np.add.at(moves, (data.state, data.action), data.count * missing)
        played = True if mean.policy is None else mean.policy.any(axis=0)
        ruled_out = {
            "transitions": moves,
            "decisions": np.where(played, 0, data.decisions),
            "starts": data.starts * (mean.start == 0),
        }
        for events, count in ruled_out.items():
            if count.any():
                place = self._place(tuple(np.argwhere(count)[0]))[2:]
                yield (
                    f"The program gives no probability to {count.sum():,} of the logged {events} "
                    f"(first at {place}), so the verdict rests on a model that the log contradicts."
                )
