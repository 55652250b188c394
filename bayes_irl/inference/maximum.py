"""The maximum of the likelihood for people who are all alike, and the default priors it scales.

With f the derivative of the utilities in the parameters, the *effects* are f less its mean over the
legal actions, and the Fisher information is Σ n(s) Cov_π(f). Both are held as triangular roots from
a QR decomposition, which keeps the digits that a column such as a calendar year would cost.

A direction with no effect is *flat*. One with an effect and still no information is *open*: the
likelihood rises along it forever, as for the cost of an action that is never chosen.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy.linalg import qr
from scipy.special import softmax

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl.choice.agent import LARGEST_DISCOUNT, Agent, Guess
from bayes_irl.choice.population import Point
from bayes_irl.choice.priors import Prior, Priors, join, normal, read_prior
from bayes_irl.choice.situations import Situations
from bayes_irl.inference.optimize import Basis, Points, Searched, Surface, whitening
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.inference.starts import Shape, find_starts, inside
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.parametric import check_finite
from bayes_irl.uncertainty.draws import seed_key

Root = Float[np.ndarray, "row coordinate"]
PerParameter = Float[np.ndarray, " parameter"]

WEAK = 100.0
"""The default prior's standard deviation, in sizes. A size moves the log-odds by about 1."""

RIVAL = 4.0
"""A local maximum within this many nats of the best is searched in every draw too."""

NOISY = 0.3
"""Beyond this share of noise in the information, the maximum is not to be relied on."""

_SWAMPED = 0.8
_NOISE_DRAWS = 12
_FLAT = 1e-11  # of a parameter's effect on the utilities, before their level is taken off
_NO_INFORMATION = 1e-5  # for a change of one size
_FINALISTS = 4
_ROUNDS = 8
_BLOCK = 30_000  # numbers


class Estimate(NamedTuple):
    """A maximum. `root` is a rough root of its curvature, and `free` leaves out what is flat."""

    surface: Surface
    point: Point
    value: float
    root: Root
    free: Bool[np.ndarray, " coordinate"]
    converged: bool
    rivals: Points


@compiled_quickly
def _slopes(agent: Agent, at: Situations, theta: Array, kernel: Kernel, guess: Guess) -> tuple:
    def utilities(theta: Array) -> tuple[Array, Array]:
        found = agent.utilities(theta, kernel, at, guess)[0][..., 0]
        return found, found

    return jax.jacfwd(utilities, has_aux=True)(theta)


class Expansion(NamedTuple):
    """The likelihood around a point. `scores` and the roots are in its coordinates."""

    probability: Float[np.ndarray, "action moment"]
    scores: Float[np.ndarray, "action moment parameter"]  # the gradients of log π
    effects: Root  # as a mean over the logged moments
    fisher: Root
    flat: Float[np.ndarray, "parameter direction"]  # orthonormal, in units of `scale`
    scale: PerParameter  # of the derivatives in the parameters themselves
    bounded: Root  # rows that keep a coordinate finite where its parameter is near a bound

    @property
    def free(self) -> Bool[np.ndarray, " parameter"]:
        """All the parameters but one for each flat direction."""
        count, held = self.flat.shape
        first = qr(self.flat.T, mode="r", pivoting=True)[1][:held] if held else []
        return ~np.isin(np.arange(count), first)

    def root(self, floor: float) -> Root:
        return np.vstack([self.fisher, floor * self.effects, 0.3 * self.bounded])

    @property
    def size(self) -> PerParameter:
        """The change in each coordinate that moves the log-odds by about 1."""
        length = np.linalg.norm(np.vstack([self.effects, self.bounded]), axis=0)
        return 1 / np.where(np.isclose((self.flat**2).sum(axis=1), 1, rtol=1e-9), 1, length)

    def spectrum(self) -> tuple[Basis, Basis]:
        """A whitened basis of the directions with information, and the open ones."""
        basis = whitening(np.vstack([self.effects, self.bounded]), self.free)
        _, root, axes = np.linalg.svd(self.fisher @ basis, full_matrices=False)
        informed = root**2 >= _NO_INFORMATION
        return basis @ axes[informed].T / root[informed], basis @ axes[~informed].T


def _root_of(
    slopes: Float[np.ndarray, "action moment parameter"], weight: Float[np.ndarray, "action moment"]
) -> Root:
    """Of Σ weight · slopes slopesᵀ, in blocks that fit the processor's cache."""
    count, blocks = slopes.shape[-1], 1 + slopes.size // _BLOCK
    rows = np.array_split(slopes.reshape(-1, count), blocks)
    factors = np.array_split(np.sqrt(weight).reshape(-1, 1), blocks)
    roots = [np.linalg.qr(x * factor, "r") for x, factor in zip(rows, factors, strict=True)]
    return np.asarray(np.linalg.qr(np.vstack([np.zeros((count, count)), *roots]), "r"))


def expand(surface: Surface, point: Point, guess: Guess) -> Expansion | None:
    """None where the reward is not finite."""
    model = surface.model
    theta, stretch = model.priors.value(point), model.priors.stretch(point)
    with our_modes():
        found = _slopes(model.agent, model.situations, theta, surface.kernel, guess)
    slopes, utilities = map(np.asarray, found)
    if not (np.isfinite(utilities).all() and -1e150 < slopes.min() <= slopes.max() < 1e150):
        return None
    legal, visits = model.situations.legal[..., 0], model.panel.totals(utilities.shape[1]).sum(0)
    probability = softmax(np.where(legal, utilities, -np.inf), axis=0)
    logged = legal * (visits > 0) / np.count_nonzero(visits)
    level = slopes.sum(axis=0) / legal.sum(axis=0)[:, None]
    scores = slopes - level
    effects = _root_of(scores, logged)
    scale = np.sqrt((effects**2).sum(axis=0) + logged.sum(axis=0) @ level**2)
    scale = np.where(scale > 1e-150, scale, 1)
    _, spread, axes = np.linalg.svd(effects / scale)
    scores -= np.einsum("am,amp->mp", probability, scores)
    scores *= stretch
    fisher = _root_of(scores, visits * probability)
    bounded = np.eye(len(point))[model.priors.bounded]
    return Expansion(
        probability, scores, effects * stretch, fisher, axes[spread < _FLAT].T, scale, bounded
    )


class NoiseShare(NamedTuple):
    """The largest share of the information that may be noise, and the parameters that it swamps."""

    share: float
    swamped: Bool[np.ndarray, " parameter"]


class _DynamicsNoise:
    """Where all actions lead to much the same states, or a row is guessed, what sets the actions
    apart in the mean dynamics is partly chance. A draw of the dynamics adds about as much chance
    again, so its share is measured by the information that a draw adds."""

    def __init__(self, problem: ChoiceProblem, surface: Surface) -> None:
        numbers = range(0 if surface.joint is None else _NOISE_DRAWS)
        kernels = (problem.environment.fitted.draw(problem.spec.seed, n).kernel for n in numbers)
        self.surface, self.drawn = surface, [surface._replace(kernel=own) for own in kernels]

    def at(self, point: Point, guesses: Any) -> NoiseShare:
        none = NoiseShare(0.0, np.zeros(len(point), bool))
        if not self.drawn or (here := expand(self.surface, point, guesses[0])) is None:
            return none
        basis = here.spectrum()[0]
        expansions = filter(None, (expand(surface, point, guesses[0]) for surface in self.drawn))
        roots = [own.fisher @ basis for own in expansions]
        if not roots or not basis.size:
            return none
        ratio, axes = np.linalg.eigh(np.mean([root.T @ root for root in roots], axis=0))
        variance = (basis @ axes) ** 2
        swamped = variance @ (ratio - 1 > _SWAMPED) > variance.sum(axis=1) / 4
        return NoiseShare(max(ratio[-1] - 1, 0.0), swamped)


class Maximum(NamedTuple):
    """`priors` are the user's and the defaults, which the estimate's model has too.

    `set_aside` is the value of a higher maximum that only noise in the dynamics supports.
    """

    estimate: Estimate
    expansion: Expansion
    shape: Shape
    priors: tuple[Prior, ...]
    lost: Bool[np.ndarray, " parameter"]
    open: Bool[np.ndarray, " parameter"]
    noise: NoiseShare
    set_aside: float | None


def _supports(problem: ChoiceProblem) -> Priors:
    spec = problem.spec
    ranges = {spec.temperature: (0.0, np.inf), spec.discount: (0.0, LARGEST_DISCOUNT)}
    pairs = zip(spec.names, spec.priors, strict=True)
    return join(
        *(normal(0, 1, *ranges.get(x, ())) if own is None else own.table for x, own in pairs)
    )


def _round(
    surface: Surface, found: Searched, floor: float, steps: int, moving: Any = True
) -> Searched:
    """Whiten at each point, and search on from it. Those with no finite value are dropped."""
    starts, bases = [], []
    for point, guesses in zip(found.z, found.carry, strict=True):
        if (here := expand(surface, point, guesses[0])) is not None:
            starts.append(point)
            bases.append(whitening(here.root(floor), here.free & moving))
    if not starts:
        return jax.tree.map(lambda part: part[:0], found)
    found = surface._replace(guesses=found.carry[0]).maximize(np.array(starts), bases, steps)
    order = np.argsort(-np.round(found.value, 6), kind="stable")[: np.isfinite(found.value).sum()]
    return jax.tree.map(lambda part: part[order], found)


def _from(points: Points, guesses: Any) -> Searched:
    none = np.full(len(points), -np.inf)
    return Searched(points, none, points, np.array([guesses] * len(points)), none == 0)


def distinct(found: Searched, most: int, apart: float = 1e-3) -> Searched:
    """The best few of some sorted searches, less any that ended at the value of a better one."""
    new = np.flatnonzero(np.diff(found.value, prepend=np.inf) < -apart)
    return jax.tree.map(lambda part: part[new[:most]], found)


def _scout(surface: Surface, starts: Points, shape: Shape) -> Searched:
    """A short search from each start, first in the linear parameters alone."""
    rough = 0.1 * np.sqrt(surface.model.panel.counts.sum())
    found = _from(starts, surface.guesses)
    if not shape.linear.all():
        found = _round(surface, found, rough, 20, shape.linear)
    return _round(surface, found, rough, 60)


def _climb(surface: Surface, found: Searched, shape: Shape) -> tuple[Searched, bool]:
    """Rounds of searches, each whitened where the last ended, until one gains nothing."""
    for _ in range(_ROUNDS if len(found.z) else 0):
        last = distinct(found, _FINALISTS)
        found = _round(surface, last, 1e-4, 100)
        if not shape.linear.all():  # a kink can stall the others too
            found = _round(surface, found, 1e-4, 100, shape.linear)
        if not len(found.z):
            return last, False
        if found.value[0] - last.value[0] < 1e-5:
            return distinct(found, _FINALISTS), True
    return distinct(found, _FINALISTS), False


def surface_of(problem: ChoiceProblem, model: Any) -> Surface:
    learned = problem.uses_dynamics and not problem.environment.fitted.known
    joint = problem.environment.fitted.joint if learned else None
    seed, flat = seed_key(problem.spec.seed), np.zeros(len(model.priors.low))
    return Surface(model, problem.kernel, joint, seed, model.first_guesses, flat)


def find_maximum(problem: ChoiceProblem) -> Maximum:
    if not (problem.situations.legal.sum(axis=0)[problem.moment] > 1).any():
        raise InputError(
            "The expert never had two actions to choose from, so the log says nothing of the "
            "reward. Declare the actions that it never played with read_log(..., actions=)."
        )
    supports = _supports(problem)
    surface = surface_of(problem, problem.plain_model(supports, problem.units))
    shape = find_starts(problem, supports)
    scouted = _scout(surface, supports.coordinate(shape.starts), shape)
    if not len(scouted.z):
        _refuse_start(problem, shape.starts[0])
    (found, converged), set_aside = _climb(surface, scouted, shape), None
    noise = _DynamicsNoise(problem, surface)
    if not shape.straight and noise.at(found.z[0], found.carry[0]).swamped.any():
        sound = [
            noise.at(*own).share <= NOISY for own in zip(scouted.z, scouted.carry, strict=True)
        ]
        other, settled = _climb(surface, jax.tree.map(lambda part: part[sound], scouted), shape)
        if len(other.z) and noise.at(other.z[0], other.carry[0]).share <= NOISY:
            found, converged, set_aside = other, settled, float(found.value[0])
    here = expand(surface, found.z[0], found.carry[0, 0])
    assert here is not None
    stuck = supports.bounded & _loads(here.spectrum()[1], here.size)
    if stuck.any():  # a search that ran into a bound early cannot feel its way back
        theta, size = supports.value(found.z[0]), 1 / here.scale
        edge = np.where(theta - supports.low < supports.high - theta, -np.inf, np.inf)
        again = [inside(np.where(stuck, edge, theta), supports, x * size) for x in (0.1, 10)]
        starts = np.vstack([found.z, supports.coordinate(np.array(again))])
        found, converged = _climb(surface, _scout(surface, starts, shape), shape)
        here = expand(surface, found.z[0], found.carry[0, 0]) or here
    point, lost = found.z[0], (here.flat**2).sum(axis=1) > 1e-10
    is_open = _loads(here.spectrum()[1], here.size) & ~lost
    priors = _with_defaults(problem, point, here, lost | is_open)
    model = replace(surface.model, priors=join(*(prior.table for prior in priors)))
    surface = surface._replace(model=model, guesses=found.carry[0])
    rivals = found.z[1:][found.value[1:] > found.value[0] - RIVAL]
    estimate = Estimate(
        surface, point, found.value[0], here.root(1e-4), here.free, converged, rivals
    )
    return Maximum(
        estimate, here, shape, priors, lost, is_open, noise.at(point, found.carry[0]), set_aside
    )


def _loads(directions: Basis, size: PerParameter) -> Bool[np.ndarray, " parameter"]:
    """Which parameters move along these directions."""
    sized = directions / size[:, None]
    return (sized**2 > 1e-3 * (sized**2).sum(axis=0)).any(axis=1)


def _refuse_start(problem: ChoiceProblem, start: PerParameter) -> None:
    values = dict(zip(problem.spec.names, start, strict=True))
    mend = "Use where(condition, a, b) to avoid that, or give priors that keep it finite."
    check_finite(problem.reward.table, values, "reward", mend)
    raise InputError(
        f"reward has no finite value to plan with. {mend} If the process can go on forever, give a "
        "horizon or a discount below 1."
    )


def _with_defaults(
    problem: ChoiceProblem, point: Point, here: Expansion, unknown: np.ndarray
) -> tuple[Prior, ...]:
    """A default is normal around 0, and far wider than the maximum and its standard error."""
    spec, error = problem.spec, np.linalg.norm(here.spectrum()[0], axis=1)
    known = np.where(unknown, 0, point)
    scale = np.maximum(WEAK * here.size, 10 * abs(known) + WEAK * np.where(unknown, 0, error))
    priors = []
    for name, given, centre, sd in zip(spec.names, spec.priors, known, scale, strict=True):
        if given is not None:
            priors.append(given)
        elif name == spec.discount:
            priors.append(read_prior(f"Uniform(0, {LARGEST_DISCOUNT})", name))
        elif name == spec.temperature:
            rounded = f"{centre:.2g}"
            priors.append(Prior(f"LogNormal({rounded}, 3)", normal(float(rounded), 3, 0.0)))
        else:
            priors.append(Prior(f"Normal(0, {sd:.3g})", normal(0, float(f"{sd:.3g}"))))
    return tuple(priors)
