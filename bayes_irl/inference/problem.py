"""A specification in the likelihood's terms: the environment, the agent and the decisions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl._util.arviz_data import check_draws
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.agent import Agent, make_agent
from bayes_irl.choice.model import ChoiceModel
from bayes_irl.choice.panel import Panel, make_panel, step_for
from bayes_irl.choice.population import Types
from bayes_irl.choice.priors import Priors
from bayes_irl.choice.situations import Fresh, Moments, Observables, Payoff, compile_payoff
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import Log, episode_clusters, place
from bayes_irl.dynamics.evidence import Evidence, label
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.model import evidence_for, fit_model
from bayes_irl.inference.specification import Specification
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.cells import Domain
from bayes_irl.uncertainty.clusters import independent_units

_LEAST_MODELS = 200  # draws of a user's program, of which the mean is taken
_FEW_MOMENTS = 256  # up to here all are kept, so that logs of one problem share their programs


@dataclass(frozen=True, eq=False)
class Environment:
    """The logs over the model's states. The dynamics are fitted only if something needs them.

    `legal` holds the formulas that read covariates, and so are no part of the evidence's table.
    """

    spec: Specification
    evidence: Evidence
    legal: tuple[str, ...]
    fit: Callable[[], Fitted]  # cached, and shared with copies that differ in something else

    @property
    def fitted(self) -> Fitted:
        return self.fit()

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.evidence.space, self.spec.horizon, self.evidence.playable)

    def payoff(self, form: Any, names: Collection[str], what: str) -> Payoff:
        return compile_payoff(form, names, self.domain, self.evidence.expert, what)

    def observables(
        self, log: Log, reads: Collection[str], fresh: Fresh | None = None
    ) -> Observables:
        return Observables(log, self.domain, self.evidence.legal, self.legal, reads, fresh)

    def agent(self, reward: Payoff, seen: Observables) -> Agent:
        spec, support = self.spec, self.evidence.support
        noise: Any = {"discount": spec.discount, "temperature": spec.temperature}
        return make_agent(reward, spec.names, seen, support, **noise)

    def stages(self, agent: Agent, payoffs: Sequence[Payoff]) -> int:
        """The horizon, or 1 if the stage changes neither the plan nor a payoff."""
        outlook = agent.outlook
        counts = outlook is not None and not (self.evidence.layered and outlook.fresh is None)
        if counts or any(payoff.reads_stage for payoff in payoffs):
            return self.spec.horizon or 1
        return 1


def reads_covariates(legal: Any, log: Log) -> bool:
    return isinstance(legal, str) and not Formula(legal, "legal").names.isdisjoint(log.covariates)


def environment_of(spec: Specification, progress: bool | None = False) -> Environment:
    by_row = reads_covariates(spec.legal, spec.expert)
    legal = None if by_row else spec.legal
    evidence = evidence_for(spec.model, spec.expert, spec.behavior, legal, spec.horizon)
    draws = check_draws(max(spec.draws // 2, _LEAST_MODELS))
    how: Any = {"horizon": spec.horizon, "draws": draws, "seed": spec.seed, "progress": progress}
    fit = cache(partial(fit_model, spec.model, evidence, policy=False, **how))
    return Environment(spec, evidence, (spec.legal,) if by_row else (), fit)


class People(NamedTuple):
    """Whose each decision is. `kind` is "group", "cluster", "episode" or "stretch"."""

    of: Int[np.ndarray, " decision"]
    labels: pd.Index
    kind: str


def people_of(
    log: Log, decisions: np.ndarray, group: np.ndarray | None = None, labels: Any = None
) -> People:
    """The groups, if each episode has a `group`; or else the clusters; or else the episodes."""
    kind = "group"
    if group is None and log.clusters is not None:
        kind, group, labels = "cluster", episode_clusters(log), log.clusters.unique()
    elif group is None:
        kind, group, labels = "episode", np.arange(len(log.episodes)), log.episodes
    present, person = np.unique(group[log.episode[decisions]], return_inverse=True)
    return People(person, labels[present], kind)


def independent(people: People, episode: Int[np.ndarray, " decision"]) -> People:
    """The people, or finer units if they are too few to tell their variance."""
    unit, kind = independent_units(people.of, episode)
    return people if kind == "cluster" else People(unit, pd.RangeIndex(unit.max() + 1), kind)


class ChoiceProblem:
    """The expert's decisions, as a likelihood needs them.

    `decisions` are the positions of those that count. `fresh` is as for `Observables`.
    """

    def __init__(self, environment: Environment, fresh: Fresh | None = None) -> None:
        spec, evidence = environment.spec, environment.evidence
        self.spec, self.environment = spec, environment
        self.log = log = evidence.expert
        self.reward = environment.payoff(spec.reward, spec.names, "reward")
        unused = set(spec.names) - self.reward.uses - {spec.temperature, spec.discount}
        if unused:
            raise InputError(
                f"The parameter {min(unused)!r} is not used. Put it in the reward, name it in "
                "temperature= or discount=, or remove it from parameters=."
            )
        self.decisions = np.flatnonzero(log.stage < (spec.horizon or np.inf))
        if not len(self.decisions):
            raise InputError(f"{log.source} has no decision within the horizon. Raise horizon=.")
        self._check_size()
        self.seen = environment.observables(log, self.reward.reads, fresh)
        self.moments, state, self.moment = self._moments()
        self.situations = self.seen.situations(self.moments, [self.reward.parts], state[:, None])
        self.action = log.action[self.decisions]
        self._check_legal()
        self.agent = environment.agent(self.reward, self.seen)

    def _check_size(self) -> None:
        evidence, count = self.environment.evidence, len(self.spec.names)
        states, actions = evidence.space.shape
        cells = (1 if evidence.layered else self.spec.horizon or 1) * states * actions
        logged = len(self.log) * actions
        if not self.log.covariates:
            logged = min(cells, logged)
        check_memory(
            8.0 * (count + 1) * (4 * cells + 4 * logged),
            f"Inferring {count:,} parameters on {states:,} states and {actions:,} actions",
            "Merge states (bins=), or lower the horizon. A column that changes from row to row "
            "belongs in covariates=, and not in state=.",
        )

    def _moments(self) -> tuple[Moments, Int[np.ndarray, " moment"], Int[np.ndarray, " decision"]]:
        """The distinct situations of the log, their states, and each decision's."""
        log, horizon, states = self.log, self.spec.horizon, len(self.log.states)
        stage, state = log.stage[self.decisions], log.state[self.decisions]
        if self.seen.columns:
            return Moments(self.decisions, stage), state, np.arange(len(stage))
        own, every = (stage if horizon else 0) * states + state, (horizon or 1) * states
        places = np.arange(every) if every <= _FEW_MOMENTS else np.unique(own)
        padded = np.pad(places, (0, -len(places) % step_for(len(places))), "edge")
        stage, state = np.divmod(padded, states)
        return Moments(np.zeros_like(stage), stage), state, places.searchsorted(own)

    def _check_legal(self) -> None:
        forbidden = ~self.situations.legal[self.action, self.moment, 0]
        if forbidden.any():
            at = self.decisions[forbidden.argmax()]
            raise InputError(
                f"{place(self.log, at)}: legal forbids action "
                f"{label(self.log.actions, self.log.action[at])!r}. Mend the row, or widen legal=."
            )

    @property
    def uses_dynamics(self) -> bool:
        return self.agent.outlook is not None or self.reward.reads_outcomes

    @cached_property
    def kernel(self) -> Kernel | None:
        """The mean dynamics, if the decisions depend on them."""
        return self.environment.fitted.mean.kernel if self.uses_dynamics else None

    @cached_property
    def people(self) -> People:
        return people_of(self.log, self.decisions, self.spec.group, self.spec.groups)

    @cached_property
    def units(self) -> People:
        """The people, unless they are alike and too few to tell their variance."""
        if self.spec.vary:
            return self.people
        return independent(self.people, self.log.episode[self.decisions])

    @cached_property
    def weight(self) -> Float[np.ndarray, " decision"]:
        """The survey weights, of which those above 0 have a mean of 1."""
        if self.log.weight is None:
            return np.ones(len(self.decisions))
        given = self.log.weight[self.decisions]
        if not given.any():
            raise InputError(f"{self.log.source}: every decision that counts has a weight of 0.")
        return given / given[given > 0].mean()

    def panel(self, people: People) -> Panel:
        return make_panel(people.of, self.moment, self.action, self.weight, len(self.log.actions))

    def plain_model(self, priors: Priors, people: People) -> ChoiceModel:
        """Of people who are all alike."""
        alike = Types(np.ones((1, 1)), len(self.spec.names))
        return ChoiceModel(self.agent, self.situations, self.panel(people), alike, priors)
