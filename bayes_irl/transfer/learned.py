"""What some samples or a log have shown. The reward and the posterior are computed on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float

from bayes_irl._util.arviz_data import by_chain, to_arviz
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.bounds import Pruning, q_error, reward_error
from bayes_irl.transfer.discounted import DiscountedMDP, Moves, Pairs, Visits
from bayes_irl.transfer.feasible import ChoiceFunction, FeasibleSet
from bayes_irl.transfer.posterior import LoggedExpert, draws_for, high_end, row_errors

PairDraws = Float[np.ndarray, "state action draw"]


class Logged(NamedTuple):
    """What a log adds: labels, an expert known only by its decisions, and endings."""

    states: pd.Index
    actions: pd.Index
    expert: LoggedExpert
    goes_on: Bool[np.ndarray, " state"]  # the others keep every action, and have no error


@dataclass(frozen=True, eq=False)
class Setting:
    """The checked arguments of `learn` or `from_log`."""

    expert: Pairs
    discount: float
    target: DiscountedMDP
    strategy: str
    irl: str | ChoiceFunction
    state_only: bool
    delta: float
    logged: Logged | None = None


class Learned:
    """What `learn` and `from_log` return: a reward, its policy in the target, and their accuracy.

    Arrays are (S, A), in the target's order. `table` has them by label.
    """

    def __init__(
        self,
        setting: Setting,
        tally: Moves,
        seed: int,
        pruning: Pruning | None = None,
        earlier: tuple[tuple[int, float, bool], ...] = (),
    ) -> None:
        self._setting, self._moves, self._seed, self._pruning = setting, tally, seed, pruning
        self._rounds = (*earlier, (self.samples, self.epsilon, pruning is not None))

    @property
    def counts(self) -> Visits:
        """How often each pair was sampled."""
        return self._moves.sum(axis=2)

    @property
    def samples(self) -> int:
        return int(self._moves.sum())

    @property
    def history(self) -> pd.DataFrame:
        """For each round: the samples so far, ε, and whether pruning ruled out any policy."""
        rounds = pd.DataFrame(self._rounds, columns=["samples", "epsilon", "pruned"])
        return rounds.rename_axis("round")

    @property
    def table(self) -> pd.DataFrame:
        """`reward`, `policy`, `cloned_policy` and `counts`, for each state and action."""
        logged, (states, actions) = self._setting.logged, self._setting.target.shape
        plain = pd.RangeIndex(states, name="state"), pd.RangeIndex(actions, name="action")
        rows, columns = (each.to_frame(index=False) for each in (logged or plain)[:2])
        names = "reward", "policy", "cloned_policy", "counts"
        return pd.DataFrame(
            {name: getattr(self, name).ravel() for name in names},
            pd.MultiIndex.from_frame(rows.merge(columns, how="cross")),
        )

    @cached_property
    def _used(self) -> Moves:
        """Where the expert was never seen, the estimate treats all actions as one."""
        logged = self._setting.logged
        if logged is None:
            return self._moves
        return np.where(logged.expert.decisions.sum(axis=1)[:, None, None] > 0, self._moves, 0)

    @cached_property
    def _estimate(self) -> Float[np.ndarray, "state action next_state"]:
        """Frequencies. An uncovered pair is given the expert's row, so that it ties with it."""
        rows = self._moves / np.maximum(self.counts, 1)[..., None]
        usual = np.einsum("sa,sat->st", self._setting.expert, rows)
        usual += np.diag(~usual.any(axis=1))
        rows = np.where(self._used.any(axis=2, keepdims=True), rows, usual[:, None])
        return rows / rows.sum(axis=2, keepdims=True)

    @cached_property
    def feasible(self) -> FeasibleSet:
        """The estimated feasible set."""
        source = MDP(self._estimate, self._setting.target.mdp.start)
        return FeasibleSet(source, self._setting.expert, discount=self._setting.discount)

    @cached_property
    def reward(self) -> Pairs:
        """The IRL algorithm's choice from that set."""
        setting = self._setting
        return self.feasible.choose(setting.irl, state_only=setting.state_only, seed=self._seed)

    @cached_property
    def degenerate(self) -> bool:
        """Whether every policy is optimal for `reward` in the estimated source."""
        return self.feasible.is_degenerate(self.reward)

    @cached_property
    def policy(self) -> Pairs:
        """The target's optimal policy for `reward`, spread evenly over tied actions."""
        return self._setting.target.greedy(self.reward)

    @property
    def cloned_policy(self) -> Pairs:
        """The baseline of behavioral cloning: what the expert did in the source."""
        return self._setting.expert.copy()

    @property
    def epsilon(self) -> float:
        """The bound on the target's Q error by which the strategy stops; a log's posterior one."""
        bayesian = self._setting.strategy == "posterior"
        return self.epsilon_posterior if bayesian else self.epsilon_frequentist

    @cached_property
    def epsilon_frequentist(self) -> float:
        """The strategy's confidence bound; for "posterior" and logs, TRAVEL's without pruning."""
        setting, logged = self._setting, self._setting.logged
        errors = reward_error(self._used.sum(axis=2), setting.discount, setting.delta)
        if logged is not None:
            errors[logged.expert.doubtful(setting.delta)] += 1 / (1 - setting.discount)
            errors[~logged.goes_on] = 0
        if setting.strategy == "uniform":
            return float(errors.max() / (1 - setting.target.discount))
        return q_error(setting.target, errors, self._pruning)

    @property
    def epsilon_posterior(self) -> float:
        """A bound, with posterior probability 1 - δ, on the error that covers every reward."""
        return high_end(self._worst_errors, self._setting.delta)

    def _row_errors(self, values: Float[np.ndarray, " state"]) -> Float[Any, "3 state action draw"]:
        draws = draws_for(self._setting.delta)
        return row_errors(self._used, self._estimate, values, draws, self._seed)

    def _with_doubts(self, moved: PairDraws, gaps: np.ndarray) -> PairDraws:
        """Add the gaps of the actions that a draw says were misjudged."""
        if (logged := self._setting.logged) is None:
            return moved
        misjudged = logged.expert.misjudged(moved.shape[-1], self._seed)
        moved = moved + np.where(misjudged, gaps[..., None], 0)
        return np.where(logged.goes_on[:, None, None], moved, 0)

    @cached_property
    def _worst_errors(self) -> Float[np.ndarray, " draw"]:
        """Draws of the Q error that covers every reward in [0, 1]."""
        discount = self._setting.discount
        variation, _, _ = self._row_errors(np.zeros(len(self._moves)))
        errors = self._with_doubts(discount * variation, np.ones(1)) / (1 - discount)
        return self._setting.target.solve(errors).action_values.max(axis=(0, 1))

    def _own_errors(self) -> Float[np.ndarray, " draw"]:
        """Draws of how far the target's Q* for `reward` is from that for its counterpart."""
        target, (values, gaps) = self._setting.target, self.feasible.decompose(self.reward)
        _, least, most = self._row_errors(self._setting.discount * values)
        ends = self._with_doubts(least, np.zeros(1)), self._with_doubts(most, gaps)
        own = target.solve(self.reward).action_values[..., None]
        moved = [target.solve(self.reward[..., None] + end).action_values for end in ends]
        return abs(moved - own).max(axis=(0, 1, 2))

    @cached_property
    def idata(self) -> Any:
        """ArviZ data: draws of this reward's `error` and of the `worst_error`, beside both ε."""
        drawn = {"error": ((), self._own_errors()), "worst_error": ((), self._worst_errors)}
        bounds = {
            "epsilon_frequentist": self.epsilon_frequentist,
            "epsilon_posterior": self.epsilon_posterior,
            "delta": self._setting.delta,
        }
        counts = {"count": (("state", "action", "next_state"), self._moves)}
        groups = {
            "posterior": by_chain(drawn, {}),
            "observed_data": xr.Dataset(counts),
            "constant_data": xr.Dataset(bounds),
        }
        return to_arviz(xr.DataTree.from_dict(groups))

    def _log_notes(self, logged: Logged) -> Iterator[str]:
        decisions, live = logged.expert.decisions, logged.goes_on[:, None]
        if self.epsilon >= (width := 1 / (1 - self._setting.target.discount)):
            yield f"The target's values span only {width:.3g}, so this epsilon says nothing."
        if (uncovered := live & (self.counts == 0)).any():
            state, action = np.argwhere(uncovered)[0]
            yield (
                f"No transition is logged for {uncovered.sum():,} of the pairs, such as action "
                f"{logged.actions.tolist()[action]!r} in state {logged.states.tolist()[state]!r}. "
                "A behavior= log can cover them."
            )
        misjudged = logged.expert.misjudged(draws_for(self._setting.delta), self._seed).any(axis=1)
        if (unsure := logged.goes_on & (misjudged.mean(axis=1) > self._setting.delta)).any():
            yield (
                f"The expert's choice is in doubt in {unsure.sum():,} of the states, such as "
                f"{logged.states[unsure].tolist()[0]!r}. More of its decisions there would help."
            )
        if slips := decisions[~logged.expert.optimal].sum():
            yield f"{slips:,} of its {decisions.sum():,} decisions are read as slips (slip_ratio=)."

    def __repr__(self) -> str:
        setting = self._setting
        how, extent = f"by {setting.strategy} sampling", f"samples in {len(self._rounds)} rounds"
        notes = []
        if setting.logged is not None:
            how, extent, notes = "from a log", "transitions", [*self._log_notes(setting.logged)]
        head = (
            f"Learned {how}: epsilon {self.epsilon:.3g} at delta {setting.delta:g}, from "
            f"{self.samples:,} {extent}"
        )
        if self.degenerate:
            head += ". The reward is degenerate."
        return "\n".join([head, *notes])
