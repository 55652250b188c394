"""The posterior of a user's program. What it records is trusted, and the default gives the rest."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.infer import MCMC

from bayes_irl._util.arviz_data import CHAINS, by_chain
from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Space
from bayes_irl.data.labels import levels
from bayes_irl.dynamics.evidence import RESULT_NAMES, Evidence, coordinate
from bayes_irl.dynamics.joint import Fitted, bad_fit
from bayes_irl.dynamics.predictive import predictive_groups
from bayes_irl.dynamics.program.program import BoundProgram, Program, Site, Values
from bayes_irl.dynamics.program.sites import PARTS, RECORDED, SiteReader
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.mcmc import (
    SHORTEST_CHAIN,
    STATISTICS,
    Chains,
    Tuning,
    chain_checks,
    run_nuts,
)

_PRIOR_DRAWS = 200
_COPIES = 4  # of each site's draws, at the peak
_MEND = "raise target_accept and warmup in birl.Program, or reparameterise"
_RECORDED_AXES = {
    "transitions": ("state", "action", "next_state"),
    "policy": ("state", "action"),
    "start": ("state",),
}


def sampled_chains(
    bound: BoundProgram, key: jax.Array, draws: int, progress: bool | None
) -> Chains:
    tuning = Tuning._make(getattr(bound.program, name) for name in Tuning._fields)
    with bound.blamed():
        chains = run_nuts(
            program=lambda _: bound(), key=key, draws=draws, tuning=tuning, progress=progress
        )
    if not np.isfinite(chains.statistics["energy"]).any(axis=1).all():
        raise bound.error(
            "its log density is not finite where NUTS starts. Look for logged data that it rules "
            "out, a concentration of 0, or 0 * log(0): jax.scipy.special.xlogy avoids that."
        )
    return chains


def given_chains(bound: BoundProgram, sites: dict[str, Site]) -> Chains:
    """The user's own draws of the latent `sites`. Draws with no chains are cut into four."""
    samples, statistics = bound.program.samples, {}
    if isinstance(samples, MCMC):
        fields = samples.get_extra_fields(group_by_chain=True)
        statistics = {name: fields[key] for key, name in STATISTICS.items() if key in fields}
        samples, leading = samples.get_samples(group_by_chain=True), 2
    elif hasattr(samples, "posterior"):
        stored = getattr(samples, "sample_stats", {})
        statistics = {
            name: stored[name].transpose("chain", "draw")
            for name in STATISTICS.values()
            if name in stored
        }
        samples, leading = samples.posterior, 2
    elif isinstance(samples, Mapping):
        leading = 2 if "chain" in getattr(samples, "dims", ()) else 1
    else:
        raise bound.error(
            f"samples must be an MCMC, an idata or a dict of arrays, not {type(samples).__name__}."
        )
    latent = {}
    for name, site in sites.items():
        key = name if name in samples else name.replace("/", ".")
        if key not in samples:
            raise bound.error(f"samples has no draws of the latent site {name!r}. Add them.")
        own = samples[key]
        own = in_site_order(own, name, site, bound) if isinstance(own, xr.DataArray) else own
        latent[name] = array = np.array(own, None if site.discrete else float)
        wanted = (*next(iter(latent.values())).shape[:leading], *site.value.shape)
        if array.shape != wanted or array.ndim != leading + site.value.ndim or not array.size:
            axes = ", ".join(["chain", "draw"][-leading:] + list(map(str, site.value.shape)))
            raise bound.error(
                f"samples of {name!r} have shape {array.shape}. Give ({axes}), with equally many "
                "draws of every site."
            )
    if leading == 1:
        chains = 1 if len(array) % CHAINS else CHAINS
        latent = {name: a.reshape(chains, -1, *a.shape[1:]) for name, a in latent.items()}
    return Chains(latent, {name: np.array(array) for name, array in statistics.items()})


def _known_axes(states: pd.Index, actions: pd.Index) -> dict[tuple[Hashable, int], pd.Index]:
    """The labels of an axis, by its name and size."""
    columns = [column.unique() for column in (*levels(states), *levels(actions))]
    whole = {"state": states, "next_state": states, "action": actions}
    known = {(column.name, len(column)): column for column in columns}
    return known | {(axis, len(labels)): labels for axis, labels in whole.items()}


def _axes(name: str, site: Site) -> list[tuple[str, int]]:
    """The name, or "", and the size of each of a site's axes."""
    usual = (*_RECORDED_AXES.get(name, ()), *[""] * site.value.ndim)
    return [(own or usual[i], site.value.shape[i]) for i, own in enumerate(site.axes)]


def in_site_order(draws: xr.DataArray, name: str, site: Site, bound: BoundProgram) -> xr.DataArray:
    """Labelled draws of a site, with their axes and labels in the order that the program uses."""
    axes, known = _axes(name, site), _known_axes(bound.data.states, bound.data.actions)
    draws = draws.transpose("chain", "draw", ..., missing_dims="ignore")
    dims = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    if sorted(named := [axis for axis, _ in axes]) == sorted(map(str, dims)):
        draws, dims = draws.transpose(..., *named), list(named)
    for dim, (axis, size) in zip(dims, axes, strict=False):
        given, numbers = pd.Index(draws[dim].to_numpy()).map(str), pd.RangeIndex(size)
        # Unless the user named it, an axis numbered from 0 is in the program's own order.
        named_as = [known[key] for key in ((dim, size), (axis, size)) if key in known]
        choices = [numbers, *named_as] if (dim, size) not in known else [*named_as, numbers]
        for labels in (*choices, *known.values()):
            wanted = pd.Index(coordinate(labels)).map(str)
            if given.is_unique and sorted(given) == sorted(wanted):
                draws = draws.isel({dim: given.get_indexer(wanted)})
                break
        else:
            if named_as and len(given) == size:
                odd = given.difference(pd.Index(coordinate(named_as[0])).map(str))
                raise bound.error(
                    f"samples of {name!r} have labels along {dim!r} that are not the log's, such "
                    f"as {[*odd, *given][0]!r}. Give draws for these states and actions."
                )
    return draws


def site_group(values: Values, sites: dict[str, Site], space: Space) -> xr.Dataset:
    """An axis named state, action, next_state or after a column of the log gets those labels.

    One with no name, or with a name that is in use for something else, is called <site>_dim_<n>.
    """
    known = _known_axes(space.states, space.actions)
    variables, coords = {}, {}  # type: ignore[var-annotated]
    for site, array in values.items():
        name = site.replace("/", ".")  # netCDF takes no slash
        dims: list[str] = []
        for number, (axis, size) in enumerate(_axes(site, sites[site])):
            clashes = axis in (*RESULT_NAMES, *values, *dims, "") or "/" in axis
            if clashes or len(coords.get(axis, range(size))) != size:
                axis = f"{name}_dim_{number}"
            coords[axis] = coordinate(known.get((axis, size), pd.RangeIndex(size)))
            dims.append(axis)
        variables[name] = (tuple(dims), array)
    return by_chain(variables, coords)


def _checked_sites(bound: BoundProgram) -> dict[str, Site]:
    """The latent and the deterministic sites."""
    sites = bound.sites()
    for name, site in sites.items():
        if name in PARTS and site.kind == "observed":
            raise bound.error(
                f"the site {name!r} is observed, and that name is for probabilities. Rename it."
            )
        if name in RESULT_NAMES and site.kind != "observed":
            raise bound.error(f"the result has its own {name!r}. Rename that site.")
        if site.discrete and bound.program.samples is None:
            raise bound.error(
                f"NUTS cannot sample the discrete site {name!r}. Give it obs=, sum it out, or "
                "pass draws of your own as birl.Program(program, samples=...)."
            )
    if not sites.keys() & PARTS:
        raise bound.error(
            "it records none of the sites transitions, policy and start. Add a line such as "
            'numpyro.deterministic("transitions", table).'
        )
    return {name: site for name, site in sites.items() if site.kind != "observed"}


def _check_size(bound: BoundProgram, sites: dict[str, Site], draws: int) -> None:
    kept = max(draws, CHAINS * SHORTEST_CHAIN)
    check_memory(
        8.0 * _COPIES * kept * sum(site.value.size for site in sites.values()),
        f"Keeping {kept:,} draws of the {bound.program}",
        "Record transitions in the sparse form, with successors.",
    )


def fit_program(
    program: Program,
    evidence: Evidence,
    default: Fitted,
    *,
    horizon: int | None,
    draws: int,
    seed: int,
    progress: bool | None,
) -> Fitted:
    bound = BoundProgram(program, evidence.counts(horizon))
    reader = SiteReader(bound, evidence)
    with our_modes():
        sites = _checked_sites(bound)
        if default.policy is None and sites.keys() & PARTS == {"policy"}:
            raise bound.error(
                "it records only the policy, and here the reward gives the policy, so the program "
                "would go unused. Record transitions in it, or leave model= out."
            )
        # One arbitrary point shows a wrong shape or sum before any time goes on sampling.
        fitted = reader.parts(default, {name: site.value[None] for name, site in sites.items()})
        if not (latent := {name: site for name, site in sites.items() if site.kind == "latent"}):
            groups = predictive_groups(evidence, fitted, None, horizon, draws, seed)
            checks = map(bad_fit, reader.contradictions(fitted, bound.data))
            return replace(fitted, groups=tuple(groups), checks=tuple(checks))
        _check_size(bound, sites, draws)
        key = jax.random.key(generator(seed, Stream.PROGRAM).integers(2**31))
        keys = jax.random.split(key, 1 + _PRIOR_DRAWS)
        chains = (
            sampled_chains(bound, keys[0], draws, progress)
            if program.samples is None
            else given_chains(bound, latent)
        )
        drawn, statistics = chains.thinned(draws)
        derived, densities = bound.at(drawn, [name for name in sites if name not in latent])
        drawn |= derived
        fitted = reader.parts(default, drawn)
        beforehand = bound.prior(keys[1:], list(sites))

    shown = [name for name in sites if name in latent or name not in RECORDED]
    groups = [
        (group, site_group({name: values[name] for name in shown}, sites, evidence.space))
        for group, values in (("posterior", drawn), ("prior", beforehand))
        if values is not None
    ]
    named: dict[str, Any] = {name.replace("/", "."): ((), densities[name]) for name in latent}
    groups.append(("log_prior", by_chain(named, {})))
    if statistics:
        groups.append(("sample_stats", by_chain({k: ((), v) for k, v in statistics.items()}, {})))
    prior = None
    with suppress(InputError), np.errstate(all="ignore"):  # a vague prior may overflow
        prior = None if beforehand is None else reader.parts(default.before_data(), beforehand)
    groups += predictive_groups(evidence, fitted, prior, horizon, draws, seed)
    faults = [check.message for check in chain_checks(chains, mend=_MEND) if not check.passed]
    faults += reader.contradictions(fitted, bound.data)
    return replace(fitted, groups=tuple(groups), checks=tuple(map(bad_fit, faults)))
