"""Which model to fit, and the three independent parts of its posterior."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import count_starts
from bayes_irl.dp.kernel import Kernel
from bayes_irl.mdp.evidence import Evidence, gather
from bayes_irl.mdp.known import MDP, check_stages
from bayes_irl.mdp.layout import kernel_of
from bayes_irl.posterior.policy import DirichletPolicy, DirichletStart, Policy, dirichlet_policy
from bayes_irl.posterior.programs import Program
from bayes_irl.posterior.transitions import (
    Recorded,
    TransitionPosterior,
    dirichlet_dynamics,
    known_dynamics,
)

CHAINS = 4


@dataclass(frozen=True)
class DirichletModel:
    """Dirichlet rows for the transitions and for the expert's policy.

    A concentration of None is learned from the log; a number is each entry's. `support` is a
    formula that is true for the outcomes that a pair may have. `policy_by_stage=None` lets the
    log decide whether the expert minds the stage.
    """

    concentration: float | None = None
    policy_concentration: float | None = None
    support: str | None = None
    dynamics_by_stage: bool = False
    policy_by_stage: bool | None = None

    def __post_init__(self) -> None:
        for name in ("concentration", "policy_concentration"):
            if (value := getattr(self, name)) is not None:
                number(value, name, least=1e-100, most=1e100)
        if not isinstance(self.support, str | None):
            raise InputError('support must be a formula, such as "next_state >= state".')
        if self.dynamics_by_stage not in (True, False):
            raise InputError("dynamics_by_stage must be True or False.")
        if self.policy_by_stage not in (True, False, None):
            raise InputError("policy_by_stage must be True, False or None.")


class Stream(IntEnum):
    """Separate random streams, so that adding one use of chance changes no other."""

    MODEL = 0
    GUARD = 1
    HALVES = 2
    REPLICATES = 3
    ADVICE = 4
    PROGRAM = 5


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    """Keyed by the draw's index, so that batches and workers do not change the answer."""
    return np.random.Generator(np.random.SFC64([seed, stream, index]))


def check_draws(draws: Any) -> int:
    """The number of draws, rounded up to fill the chains."""
    return -(-whole_number(draws, "draws") // CHAINS) * CHAINS


def by_chain(
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]], coords: dict[str, Any]
) -> xr.Dataset:
    """An ArviZ group from arrays over (draw, *dims). Consecutive draws make a chain."""
    data = {
        name: (("chain", "draw", *dims), np.stack(np.split(values, CHAINS)))
        for name, (dims, values) in variables.items()
    }
    group = xr.Dataset(data, coords)
    return group.assign_coords(chain=np.arange(CHAINS), draw=np.arange(group.sizes["draw"]))


class Draw(NamedTuple):
    """One model. `probabilities` are those of `kernel`, in the order of the posterior's entries."""

    kernel: Kernel
    probabilities: Float[np.ndarray, " entry"]
    policy: Policy
    start: Float[np.ndarray, " state"]


@dataclass(frozen=True, eq=False)
class Fitted:
    """The posterior. A `Recorded` part came from the user and is trusted.

    `groups` (for ArviZ) and `faults` (sentences about a bad fit) come from a user's program.
    """

    transitions: TransitionPosterior
    policy: DirichletPolicy | Recorded
    start: DirichletStart | Recorded
    groups: tuple[tuple[str, xr.Dataset], ...] = ()
    faults: tuple[str, ...] = ()

    @property
    def mean(self) -> Draw:
        return self._world(self.transitions.rows.mean, self.policy.mean, self.start.mean)

    def draw(self, seed: int, index: int) -> Draw:
        rng = generator(seed, Stream.MODEL, index)
        return self._world(
            *(part.draw(index, rng) for part in (self.transitions, self.policy, self.start))
        )

    def _world(self, *parts: np.ndarray) -> Draw:
        return Draw(kernel_of(self.transitions.layout, parts[0]), *parts)


def check_model(model: Any) -> Any:
    if model is None:
        return DirichletModel()
    if isinstance(model, DirichletModel | MDP | Program):
        return model
    if model is DirichletModel:
        raise InputError("model needs an instance: write DirichletModel(), with the brackets.")
    if callable(model):
        return Program(model)
    raise InputError(
        f"model must be a DirichletModel, an MDP or a NumPyro program, not {type(model).__name__}."
    )


def defaults_of(model: Any) -> DirichletModel:
    """The settings for the parts that the default model supplies."""
    return model if isinstance(model, DirichletModel) else DirichletModel()


def evidence_for(model: Any, expert: Any, behavior: Any, legal: Any) -> Evidence:
    known = model if isinstance(model, MDP) else None
    return gather(expert, behavior, legal=legal, support=defaults_of(model).support, known=known)


def dynamics_stages(model: Any, horizon: int | None) -> int | None:
    """How many stages have dynamics of their own; None if they share them."""
    if isinstance(model, MDP):
        check_stages(model, horizon)
        return horizon if model._by_stage else None
    settings = defaults_of(model)
    if horizon is None and (settings.dynamics_by_stage or settings.policy_by_stage):
        raise InputError("dynamics_by_stage and policy_by_stage count stages, so give horizon=.")
    return horizon if settings.dynamics_by_stage else None


def fit_model(
    model: Any,
    evidence: Evidence,
    *,
    horizon: int | None,
    draws: int,
    seed: int,
    progress: bool | None = False,
) -> Fitted:
    if isinstance(model, Program):
        from bayes_irl.posterior.program_fit import fit_program  # which builds on this module

        default = fit_model(DirichletModel(), evidence, horizon=horizon, draws=draws, seed=seed)
        return fit_program(
            model, evidence, default, horizon=horizon, draws=draws, seed=seed, progress=progress
        )
    settings, stages = defaults_of(model), dynamics_stages(model, horizon)
    policy = dirichlet_policy(
        evidence, horizon, settings.policy_concentration, settings.policy_by_stage
    )
    if isinstance(model, MDP):
        return Fitted(known_dynamics(model, evidence.space), policy, Recorded(model.start[None]))
    dynamics = dirichlet_dynamics(evidence.pooled, evidence, settings.concentration, stages)
    return Fitted(dynamics, policy, DirichletStart(count_starts(evidence.expert)))
