"""The posterior of a user's program. What it records is trusted, and the default gives the rest."""

from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np

from bayes_irl._util.arviz_data import CHAINS, by_chain
from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted, bad_fit
from bayes_irl.dynamics.program.nuts import given_chains, sampled_chains, site_group
from bayes_irl.dynamics.program.program import BoundProgram, Program, Site
from bayes_irl.dynamics.program.sites import PARTS, RECORDED, SiteReader
from bayes_irl.dynamics.recounts import predictive_groups
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.mcmc import SHORTEST_CHAIN, Chains, chain_checks

_PRIOR_DRAWS = 200
_COPIES = 4  # of each site's draws, at the peak
_MEND = "raise target_accept and warmup in birl.Program, or reparameterise"
_TAKEN = (
    *("chain", "draw", "reward", "log_score"),
    *("noncompatibility", "plain", "best", "worst", "optimal_return", "expert_return"),
)


def _checked_sites(bound: BoundProgram) -> dict[str, Site]:
    """The latent and the deterministic sites."""
    sites = bound.sites()
    for name, site in sites.items():
        if name in PARTS and site.kind == "observed":
            raise bound.error(
                f"the site {name!r} is observed, and that name is for probabilities. Rename it."
            )
        if name in _TAKEN and site.kind != "observed":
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
        chains: Chains = (
            sampled_chains(bound, keys[0], draws, progress)
            if program.samples is None
            else given_chains(bound, latent)
        )
        drawn, statistics = chains.thinned(draws)
        densities = bound.log_prior(drawn)
        if derived := [name for name in sites if name not in latent]:
            drawn |= bound.at(drawn, derived)
        fitted = reader.parts(default, drawn)
        beforehand = bound.prior(keys[1:], list(sites))

    shown = [name for name in sites if name in latent or name not in RECORDED]
    groups = [
        (group, site_group({name: values[name] for name in shown}, sites, evidence.space, _TAKEN))
        for group, values in (("posterior", drawn), ("prior", beforehand))
        if values is not None
    ]
    densities = {name.replace("/", "."): ((), own) for name, own in densities.items()}
    groups.append(("log_prior", by_chain(densities, {})))
    if statistics:
        groups.append(("sample_stats", by_chain({k: ((), v) for k, v in statistics.items()}, {})))
    prior = None
    with suppress(InputError), np.errstate(all="ignore"):  # a vague prior may overflow
        prior = None if beforehand is None else reader.parts(default.before_data(), beforehand)
    groups += predictive_groups(evidence, fitted, prior, horizon, draws, seed)
    faults = [check.message for check in chain_checks(chains, mend=_MEND) if not check.passed]
    faults += reader.contradictions(fitted, bound.data)
    return replace(fitted, groups=tuple(groups), checks=tuple(map(bad_fit, faults)))
