"""What is known after a round of sampling. The reward and the posterior are computed on demand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl.transfer import credible
from bayes_irl.transfer.allocation import Pruning, q_error
from bayes_irl.transfer.bounds import reward_error
from bayes_irl.transfer.credible import Tally
from bayes_irl.transfer.feasible import Chooser, FeasibleSet
from bayes_irl.transfer.world import Pairs, World


@dataclass(frozen=True, eq=False)
class Setting:
    """The checked arguments of `learn`."""

    expert: Pairs
    discount: float
    target: World
    strategy: str
    irl: str | Chooser
    state_only: bool
    delta: float


class Learned:
    """The result of `learn`: a reward, its policy in the target, and how accurate they are."""

    def __init__(
        self,
        setting: Setting,
        tally: Tally,
        seed: int,
        pruning: Pruning | None = None,
        earlier: tuple[tuple[int, float, bool], ...] = (),
    ) -> None:
        self._setting, self._tally, self._seed, self._pruning = setting, tally, seed, pruning
        self._rounds = (*earlier, (self.samples, self.epsilon, pruning is not None))

    @property
    def counts(self) -> Int[np.ndarray, "state action"]:
        """How often each pair was sampled."""
        return self._tally.sum(axis=2)

    @property
    def samples(self) -> int:
        return int(self._tally.sum())

    @property
    def history(self) -> pd.DataFrame:
        """For each round: the samples so far, ε, and whether pruning ruled out any policy."""
        rounds = pd.DataFrame(self._rounds, columns=["samples", "epsilon", "pruned"])
        return rounds.rename_axis("round")

    @cached_property
    def feasible(self) -> FeasibleSet:
        """The estimated feasible set."""
        world = World.estimated(self._tally / self.counts[..., None], self._setting.discount)
        return FeasibleSet._of(world, self.cloned_policy)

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
        """The bound on the target's Q error by which the strategy stops."""
        bayesian = self._setting.strategy == "posterior"
        return self.epsilon_posterior if bayesian else self.epsilon_frequentist

    @cached_property
    def epsilon_frequentist(self) -> float:
        """The strategy's confidence bound; for "posterior", TRAVEL's without pruning."""
        setting = self._setting
        errors = reward_error(self.counts, setting.discount, setting.delta)
        if setting.strategy == "uniform":
            return float(errors.max() / (1 - setting.target.discount))
        return q_error(setting.target, errors, self._pruning)

    @property
    def epsilon_posterior(self) -> float:
        """The 1 - δ posterior quantile of the error that covers every reward."""
        return float(np.quantile(self._worst.q_errors, 1 - self._setting.delta, method="higher"))

    @cached_property
    def _worst(self) -> credible.Worst:
        setting, draws = self._setting, credible.draws_for(self._setting.delta)
        return credible.worst_errors(
            self._tally, setting.discount, setting.target, draws, self._seed
        )

    @cached_property
    def idata(self) -> Any:
        """ArviZ data: draws of this reward's `error` and of the `worst_error`, beside both ε."""
        import xarray as xr

        from bayes_irl._util.arviz_data import to_arviz

        worlds = self.feasible._world, self._setting.target
        worst = self._worst.q_errors
        own = credible.errors_of(self.reward, self._tally, *worlds, len(worst), self._seed)
        draws = np.reshape([own, worst], (2, credible.CHAINS, -1))
        posterior = {
            "error": (("chain", "draw"), draws[0]),
            "worst_error": (("chain", "draw"), draws[1]),
        }
        groups = {
            "posterior": xr.Dataset(
                posterior, {"chain": range(credible.CHAINS), "draw": range(draws.shape[2])}
            ),
            "observed_data": xr.Dataset(
                {"count": (("state", "action", "next_state"), self._tally)}
            ),
            "constant_data": xr.Dataset(
                {
                    "epsilon_frequentist": self.epsilon_frequentist,
                    "epsilon_posterior": self.epsilon_posterior,
                    "delta": self._setting.delta,
                }
            ),
        }
        return to_arviz(xr.DataTree.from_dict(groups))

    def __repr__(self) -> str:
        return (
            f"Learned by {self._setting.strategy} sampling: epsilon {self.epsilon:.3g} at delta "
            f"{self._setting.delta:g}, from {self.samples:,} samples in {len(self._rounds)} rounds"
            + (". The reward is degenerate." if self.degenerate else "")
        )
