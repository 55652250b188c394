"""The steps from a specification to its draws. Each is taken once, when it is first needed."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bayes_irl._util.arviz_data import check_draws
from bayes_irl._util.compiled import our_modes
from bayes_irl.choice.model import ChoiceModel, Mixture
from bayes_irl.choice.normal import Individuals, quadrature
from bayes_irl.choice.priors import join, normal
from bayes_irl.inference.draws import Draws, Resampling, bootstrap, find_tilt, nuts
from bayes_irl.inference.identification import Identification, identify, listed
from bayes_irl.inference.maximum import Estimate, Maximum, find_maximum
from bayes_irl.inference.optimize import Basis, Points, squared, whitening
from bayes_irl.inference.populations import fit_normal, fit_types, planned
from bayes_irl.inference.problem import ChoiceProblem, environment_of, people_of
from bayes_irl.inference.specification import Specification
from bayes_irl.inference.wider import embedded, widened, wider_modes
from bayes_irl.uncertainty.clusters import Clusters, Neighbours, neighbours, summed
from bayes_irl.uncertainty.draws import map_draws

FEW_PEOPLE = 30
"""With fewer, normal coefficients are sampled by NUTS."""

_DRAW_NODES = 25  # for each person's integral in a draw
_MANY_CLUSTERS = 5000  # their scores' variance is then as good as known
_WIDER_DRAWS = 400, 200  # with hidden types, and without
_LEAST_BEND = 0.05  # of a curvature that has been whitened as far as a hundredfold
_IN_TAIL = 5  # draws beyond each end, at least


class Errors(NamedTuple):
    """Roots of the estimate's covariance: from the Hessian, and from the sandwich."""

    hessian: Basis
    clustered: Basis


class Wider(NamedTuple):
    """The wider model's draws, then those without hidden types if that fits nearly as well."""

    draws: list[Draws]

    @property
    def noiseless(self) -> bool:
        """Whether the expert seems to have no noise but slips."""
        return not self.draws


class Analysis:
    def __init__(
        self, spec: Specification, progress: bool | None = None, executor: Executor | None = None
    ) -> None:
        self.spec, self.progress, self.executor = spec, progress, executor

    @cached_property
    def problem(self) -> ChoiceProblem:
        return ChoiceProblem(environment_of(self.spec, self.progress))

    @cached_property
    def maximum(self) -> Maximum:
        """For people who are all alike."""
        return find_maximum(self.problem)

    @cached_property
    def identification(self) -> Identification:
        """A parameter that noise in the dynamics swamps is open at both ends."""
        found, swamped = identify(self.problem, self.maximum), self.maximum.noise.swamped
        priors, names = self.maximum.estimate.surface.model.priors, np.array(self.spec.names)
        bounds = np.where(swamped[:, None], np.column_stack(priors[:2]), found.bounds)
        lost = names[swamped].tolist()
        note = f"The logs cannot tell the effect of {listed(lost)} from noise in the dynamics."
        notes = dict.fromkeys(lost, note)
        return found._replace(open=found.open | swamped, bounds=bounds, notes=found.notes | notes)

    def with_types(self, count: int) -> Estimate:
        if count == 1:
            return self.maximum.estimate
        return fit_types(self.problem, self.maximum, count, self.progress)

    @cached_property
    def estimate(self) -> Estimate:
        """The maximum of the model as written."""
        if self.spec.normal:
            return fit_normal(self.problem, self.maximum, self.progress)
        return self.with_types(self.spec.types)

    @cached_property
    def _informed(self) -> Basis:
        return self.maximum.expansion.spectrum()[0]

    @cached_property
    def _decisions(self) -> tuple[Float[np.ndarray, "decision direction"], np.ndarray]:
        """Each decision's whitened score and its leverage, for people who are all alike."""
        problem, here = self.problem, self.maximum.expansion
        scores, weight = here.scores @ self._informed, problem.weight
        leverage = np.einsum("am,amd,amd->m", here.probability, scores, scores)[problem.moment]
        return scores[problem.action, problem.moment] * weight[:, None], weight * leverage + 1e-200

    @cached_property
    def neighbours(self) -> Neighbours:
        """Unless clusters were named, episodes are tried in their labels' and their rows' order."""
        problem, units = self.problem, self.problem.units
        places = [np.arange(len(units.labels))]
        first = problem.decisions[np.unique(units.of, return_index=True)[1]]
        if (np.diff(problem.log.row[first]) < 0).any() and problem.log.file is None:
            places.append(np.argsort(np.argsort(problem.log.row[first])))
        named = units.kind in ("cluster", "group")
        return neighbours(summed(self._decisions[0], units.of), [] if named else places)

    @cached_property
    def clusters(self) -> Clusters:
        block = self.neighbours.block
        leverage = np.bincount(block[self.problem.units.of], self._decisions[1])
        return Clusters(block, leverage / leverage.sum())

    @cached_property
    def score_variance(self) -> Float[np.ndarray, "cluster direction"]:
        """A root of it, for people who are all alike, where their information is the identity."""
        return self.clusters.sandwich(summed(self._decisions[0], self.problem.units.of))

    @cached_property
    def hessian(self) -> tuple[Basis, Bool[np.ndarray, " direction"]]:
        """For people who differ: a root of its inverse, and which columns of that are flat."""
        surface, point, _, root, free, *_ = self.estimate
        basis = surface.rewhitened(point, whitening(root, free), 1e-2)
        bend, axes = np.linalg.eigh(surface.curvature(point, basis))
        return basis @ axes / np.sqrt(np.maximum(bend, _LEAST_BEND)), abs(bend) < _LEAST_BEND

    @cached_property
    def errors(self) -> Errors:
        surface, point = self.estimate[:2]
        if self.spec.vary:
            hessian = self.hessian[0]
            variance = self.clusters.sandwich(surface.scores(point, hessian))
        else:  # at a kink, differences overstate the curvature, and the information stands in
            bend, axes = np.linalg.eigh(surface.curvature(point, self._informed))
            axes = axes / np.sqrt(np.where((bend > 0) & (bend < 1.5), bend, 1))
            hessian, variance = self._informed @ axes, self.score_variance @ axes
        return Errors(hessian, hessian @ np.linalg.qr(variance).R.T if variance.size else hessian)

    @cached_property
    def resampling(self) -> Resampling:
        clusters, delta = self.clusters, self.spec.delta
        top_up = self._top_up() if len(clusters.leverage) < _MANY_CLUSTERS else None
        tilt = None if self.by_nuts else find_tilt(self.problem, self.maximum.estimate)
        return Resampling(clusters.of, clusters.concentration(delta), top_up, tilt)

    def _top_up(self) -> Float[np.ndarray, "action moment direction"]:
        """Log-weights for the decisions that add to the score the variance that it lacks."""
        here, root, own = self.maximum.expansion, self.score_variance, self._decisions[0]
        variance, axes = np.linalg.eigh(root.T @ root * self.clusters.student(self.spec.delta))
        lacking = axes * np.where(root[0] @ axes < 0, -1, 1) * np.sqrt((1 - variance).clip(0))
        moment, axes = np.linalg.eigh(own.T @ (own / self.problem.weight.clip(1e-100)[:, None]))
        steps = self._informed @ (axes / moment.clip(0.2)) @ axes.T @ lacking
        return here.scores @ squared(steps) * self.problem.situations.legal

    @property
    def by_nuts(self) -> bool:
        return self.spec.normal and len(self.problem.people.labels) < FEW_PEOPLE

    @cached_property
    def mode(self) -> Estimate:
        """The posterior's. A prior gains as much weight as clusters add to its variance."""
        estimate, spec = self.estimate, self.spec
        surface, point, size = estimate.surface, estimate.point.copy(), len(spec.names)
        hessian, clustered = ((root[:size] ** 2).sum(axis=1) for root in self.errors)
        ratio = self.clusters.student(spec.delta) * clustered / np.maximum(hessian, 1e-300)
        given = [prior is not None and not self.by_nuts for prior in spec.priors]
        weight = np.ones(len(point))
        weight[:size] = np.where(given, np.maximum(ratio, 1), 1)
        model: Any = surface.model
        if spec.normal:  # σ = 0 is a stationary point, from which no search could leave
            rule = quadrature(len(spec.vary), _DRAW_NODES if len(spec.vary) > 1 else 9)
            effect, sites = self._within_groups(), model.population.sites
            sites = sites._replace(
                slope=sites.slope / effect, information=sites.information / effect
            )
            panel = model.panel._replace(counts=model.panel.counts / effect)
            model = replace(
                model, panel=panel, population=replace(model.population, rule=rule, sites=sites)
            )
        surface = surface._replace(model=model, prior_weight=weight)
        for _ in range(2):
            prior = np.diag(np.sqrt(weight) * model.priors.precision_root(point))
            root = np.vstack([estimate.root, prior])
            found = surface.maximize(point[None], [whitening(root)], tolerance=1e-5)
            point = found.z[0]
        if spec.normal:
            point[size:] = np.maximum(
                abs(point[size:]), 1.5 / np.linalg.norm(root[:, size:], axis=0)
            )
        free = np.ones(len(point), bool)
        return estimate._replace(surface=surface, point=point, root=root, free=free)

    def _within_groups(self) -> float:
        """The design effect of a group's episodes, by which its log-likelihood is then divided."""
        problem, (scores, leverage) = self.problem, self._decisions
        if problem.people.kind != "group" or not scores.shape[1]:
            return 1.0
        group, own = problem.people.of, people_of(problem.log, problem.decisions).of
        pull = summed(scores, group) / np.bincount(group, leverage)[:, None]
        scores = scores - leverage[:, None] * pull[group]
        spare = max(own.max() - group.max(), 0)
        effect = (
            (summed(scores, own) ** 2).sum() / (scores**2).sum() * (own.max() + 1) / max(spare, 1)
        )
        return effect if spare and effect > 1 + 2 * np.sqrt(2 / spare / scores.shape[1]) else 1.0

    @cached_property
    def predictive(self) -> tuple[ChoiceModel, Points]:
        """The model that the draws are of, and in it the maximum, then the fits at any bounds."""
        model, point = self.estimate.surface.model, self.estimate.point
        if self.by_nuts:
            model = self.individuals(model)
            return model, np.pad(point, (0, len(model.priors.low) - len(point)))[None]
        if self.spec.vary:
            return model, point[None]
        return model, np.vstack([point, self.identification.edges])

    def individuals(self, model: Any) -> ChoiceModel:
        priors = join(model.priors, normal(np.zeros(model.population.sites.at.size), 1.0))
        population = Individuals(model.population, known=self.spec.groups is not None)
        return replace(model, population=population, priors=priors)

    @cached_property
    def _basis(self) -> Basis:
        mode = self.mode
        basis = whitening(mode.root)
        return mode.surface.rewhitened(mode.point, basis, 0.1) if self.spec.vary else basis

    def _by_nuts(self, wider: bool, draws: int) -> Draws:
        surface, point = self.mode.surface, self.mode.point
        model = self.individuals(surface.model)
        model = widened(self.problem, self.maximum, model) if wider else model
        centre = np.append(
            point, model.priors.at_scores(np.zeros(len(model.priors.low)))[len(point) :]
        )
        with our_modes():
            guesses = np.asarray(planned(model, centre, surface.kernel, model.first_guesses)[1])
        surface = surface._replace(model=model, guesses=guesses)
        return nuts(surface, centre, self._basis, draws, self.progress)

    @cached_property
    def draws(self) -> Draws:
        spec = self.spec
        if self.by_nuts:
            return self._by_nuts(False, spec.draws)
        rugged = spec.types > 1 or not self.maximum.shape.straight
        how: Any = {"rugged": rugged, "executor": self.executor, "progress": self.progress}
        return bootstrap(self.mode, self._basis, self.resampling, spec.draws, **how)

    @cached_property
    def wider(self) -> Wider:
        least = min(self.spec.draws, math.ceil(_IN_TAIL / self.spec.delta))
        counts = [min(self.spec.draws, max(most, least)) for most in _WIDER_DRAWS]
        if self.by_nuts:
            return Wider([self._by_nuts(True, check_draws(counts[0]))])
        modes, found = wider_modes(self.problem, self.maximum, self.mode, self.progress), []
        for mode, count in zip(modes, counts, strict=False):
            basis = mode.surface.rewhitened(mode.point, whitening(mode.root, mode.free), 0.1)
            how: Any = {"rugged": False, "progress": self.progress}  # an executor may have shut
            found.append(bootstrap(mode, basis, self.resampling, count, **how))
        return Wider(found)

    def maxima_in(self, model: ChoiceModel) -> Points:
        """`predictive`'s points, in the model as written or in the wider one."""
        return embedded(self.predictive[1], model) if model.wider else self.predictive[1]


def _mixture(job: tuple[ChoiceModel, Array], index: Array) -> Mixture:
    return job[0].mixture(job[1][index])


def mixtures(model: ChoiceModel, points: Points) -> Mixture:
    """The people at each point."""
    return map_draws(_mixture, (model, padded(points)), range(len(points)), effort="least")


def padded(items: np.ndarray) -> np.ndarray:
    """To a round length, so that runs of similar sizes share their programs."""
    return np.resize(items, (1 << max(len(items) - 1, 1023).bit_length(), *items.shape[1:]))
