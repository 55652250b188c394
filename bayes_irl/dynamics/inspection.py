"""The posterior itself, with no rewards: its rows, its draws and its likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from jaxtyping import Float
from numpyro.distributions import Dirichlet

from bayes_irl._util.arguments import whole_number
from bayes_irl._util.arviz_data import by_chain, check_draws, merged, to_arviz
from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import LIMITS, check_limit, check_memory
from bayes_irl._util.threads import check_progress
from bayes_irl.data.counts import Counts
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence, coordinate, outcome_coordinate
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.likelihood import PersonLikelihood, loo_of
from bayes_irl.dynamics.model import check_model, evidence_for, fit_model
from bayes_irl.dynamics.predictive import predictive_groups, simulate
from bayes_irl.uncertainty.draws import Stream, generator, map_draws, seed_key
from bayes_irl.uncertainty.rows import Recorded


def _position(value: Any, labels: pd.Index, kind: str) -> int:
    known = labels.tolist()
    value = tuple(value) if isinstance(value, list) else value
    if value not in known:
        raise InputError(f"There is no {kind} {value!r}. {suggest(value, known)}")
    return known.index(value)


def _labelled(concentration: Float[np.ndarray, " entry"], labels: pd.Index) -> Dirichlet:
    possible = concentration > 0
    row = Dirichlet(concentration[possible].astype(float))
    row.labels = labels[possible]
    return row


def _own(part: Any, name: str) -> Any:
    if isinstance(part, Recorded):
        raise InputError(
            f"Your model gives the {name}, so there is no Dirichlet row. Use sample()."
        )
    return part


def _sites(shared: tuple, index: Array) -> tuple[Array, ...]:
    joint, seed = shared
    return joint.draw(seed, index)[1:]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What the logs say of the dynamics, the expert's policy and the start. `fit` makes one."""

    _evidence: Evidence
    _fitted: Fitted
    _model: Any
    _horizon: int | None
    _draws: int
    _seed: int

    @cached_property
    def counts(self) -> Counts:
        """The data that a NumPyro program would receive."""
        return self._evidence.counts(self._horizon)

    @property
    def notes(self) -> list[str]:
        """What is wrong with a program's fit, or with the claims of a `Dynamics`."""
        return self._fitted.notes

    @cached_property
    def factors(self) -> dict[str, pd.DataFrame]:
        """For each shock, learned column or learned ending of a `Dynamics`, a table.

        It has a row for each setting of the parents, with the mean probability of each value and
        the `visits` behind them. Other models have no factors.
        """
        return self._fitted.transitions.factor_means()

    def transition(self, state: Any, action: Any, *, stage: int = 0) -> Dirichlet:
        """One pair's outcomes, as a NumPyro `Dirichlet` whose `labels` name them in text.

        Under a `Dynamics` it has the right mean, and the weight of the least-seen row of a factor.
        """
        space, dynamics = self._evidence.space, self._fitted.transitions
        pair = _position(state, space.states, "state"), _position(action, space.actions, "action")
        if not self._evidence.playable[pair]:
            raise InputError(f"Action {action!r} cannot be played in state {state!r}.")
        stages = dynamics.entries.shape[0]
        stage = whole_number(stage, "stage", least=0, most=stages - 1 if stages > 1 else np.inf)
        row = np.ravel_multi_index((min(stage, stages - 1), *pair), dynamics.entries.shape)
        own = dynamics.entries.row == row
        labels = pd.Index(outcome_coordinate(space)[dynamics.entries.outcome[own]], name="outcome")
        if not self._evidence.followed[pair[0]]:
            raise InputError(f"State {state!r} is first reached at the horizon. Raise horizon=.")
        _own(dynamics.rows, "transitions")
        return _labelled(self._concentration[own], labels)

    @cached_property
    def _concentration(self) -> Any:
        return self._fitted.transitions.concentration()

    def policy(self, state: Any) -> Dirichlet:
        """The expert's legal actions in a state, pooled over stages, as a labelled `Dirichlet`."""
        space, policy = self._evidence.space, _own(self._fitted.policy, "policy")
        at = _position(state, space.states, "state")
        return _labelled(policy.counts[at] + policy.prior[at], space.actions)

    def start(self) -> Dirichlet:
        """The states in which the expert's episodes began, as a labelled `Dirichlet`."""
        return _labelled(
            _own(self._fitted.start, "start").concentration, self._evidence.space.states
        )

    @cached_property
    def entries(self) -> pd.DataFrame:
        """What each number in `transitions` is the probability of."""
        space, entries = self._evidence.space, self._fitted.transitions.entries
        stage, state, action = np.unravel_index(entries.row, entries.shape)
        columns = {
            **({"stage": stage} if entries.shape[0] > 1 else {}),
            "state": coordinate(space.states)[state],
            "action": coordinate(space.actions)[action],
            "outcome": outcome_coordinate(space)[entries.outcome],
        }
        return pd.DataFrame(columns).rename_axis("entry")

    def program(self) -> None:
        """The whole posterior as a NumPyro program, for `Predictive`, NUTS or a handler.

        It records `transitions` (over `entries`), `policy` and `start`.
        """
        joint = self._fitted.joint._replace(transitions=self._fitted.transitions.rows)
        # JAX may remember an array in its first precision, and the caller's can differ from ours.
        jax.tree.map(np.copy, joint).program()

    def sample(self) -> xr.Dataset:
        """The draws of `transitions`, `policy` and `start` that `screen` would plan in."""
        space, mean = self._evidence.space, self._fitted.mean
        size = sum(part.size for part in mean[1:])
        check_memory(16.0 * self._draws * size, f"{self._draws:,} draws", "Fit with fewer draws=.")
        shared = self._fitted.joint, seed_key(self._seed)
        probabilities, policy, start = map_draws(_sites, shared, range(self._draws))
        axes = ("state", "action")
        variables = {
            "transitions": (("entry",), probabilities[:, : len(self.entries)]),
            "policy": (("stage", *axes), policy) if policy.shape[1] > 1 else (axes, policy[:, 0]),
            "start": (("state",), start),
        }
        coords = {
            f"entry_{name}": ("entry", self.entries[name].to_numpy()) for name in self.entries
        }
        labels = {"state": coordinate(space.states), "action": coordinate(space.actions)}
        return by_chain(dict(variables), coords | labels)

    def simulate(self, *, episodes: int, horizon: int, seed: int = 0) -> Log:
        """A simulated log of the expert, from one draw of the dynamics, its policy and the start.

        Args:
            episodes: How many episodes to simulate.
            horizon: The number of decisions after which an episode is cut off. It cannot exceed
                a horizon that was given to `fit`.
            seed: Picks the draw and the episodes.
        """
        episodes, seed = whole_number(episodes, "episodes"), whole_number(seed, "seed", least=0)
        horizon = whole_number(horizon, "horizon", most=self._horizon or LIMITS["stages"])
        what = f"Simulating {episodes:,} episodes of up to {horizon:,} decisions"
        check_memory(150.0 * episodes * horizon, what, "Lower episodes= or horizon=.")
        draw, rng = self._fitted.draw(self._seed, seed), generator(seed, Stream.REPLICATES)
        entries = self._fitted.transitions.entries
        return simulate(self._evidence, entries, draw, np.full(episodes, horizon), rng)

    @cached_property
    def _likelihood(self) -> PersonLikelihood:
        episodes = sum(len(log.episodes) for log in self._evidence.logs)
        check_memory(48.0 * self._draws * episodes, "The likelihood", "Fit with fewer draws=.")
        options = self._horizon, self._draws, self._seed
        return PersonLikelihood(self._evidence, self._fitted, *options, thin=False)

    @cached_property
    def idata(self) -> Any:
        """For ArviZ: each person's log-likelihood, predictive counts and a program's sites.

        `posterior` also has `log_score`, the log-likelihood of all the people.
        """
        evidence, fitted, draws, seed = self._evidence, self._fitted, self._draws, self._seed
        total = by_chain({"log_score": ((), self._likelihood.scores.sum(axis=(0, 2)))}, {})
        groups = [*fitted.groups, *self._likelihood.groups(), ("posterior", total)]
        if "observed_data" not in dict(groups):
            prior = fitted.before_data()
            groups += predictive_groups(evidence, fitted, prior, self._horizon, draws, seed)
        return to_arviz(merged(groups))

    def loo(self) -> Any:
        """Each person's log-likelihood given the others, as `az.compare` takes it."""
        return loo_of(self._likelihood.left_out)

    def __repr__(self) -> str:
        states, actions = self._evidence.space.shape
        head = f"Posterior over {states:,} states and {actions:,} actions, from {self._model!r}"
        return "\n".join([head, *self.notes])


def parts_of(posterior: Posterior) -> tuple[Evidence, Fitted, int, int]:
    """A posterior's logs, its fit, and its number of draws and seed, for the layers above."""
    return posterior._evidence, posterior._fitted, posterior._draws, posterior._seed


def fit(
    expert: Log,
    *,
    behavior: Log | None = None,
    legal: Any = None,
    model: Any = None,
    horizon: int | None = None,
    draws: int = 1000,
    seed: int = 0,
    progress: bool | None = None,
) -> Posterior:
    """The posterior that `screen` would use, to inspect or to compare. Arguments are `screen`'s.

    `horizon` matters only to a model with stages, to the states that a `Dynamics` reaches, and to
    decisions logged beyond it.
    """
    model, draws, seed = check_model(model), check_draws(draws), whole_number(seed, "seed", least=0)
    horizon = None if horizon is None else whole_number(horizon, "horizon")
    progress = check_progress(progress)
    check_limit(horizon or 1, "stages", "horizon")
    evidence = evidence_for(model, expert, behavior, legal, horizon)
    fitted = fit_model(model, evidence, horizon=horizon, draws=draws, seed=seed, progress=progress)
    return Posterior(evidence, fitted, model, horizon, draws, seed)
