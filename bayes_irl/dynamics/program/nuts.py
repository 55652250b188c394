"""Chains of a program's latent sites, from NUTS or from the user."""

from collections.abc import Mapping

import jax
import numpy as np
import xarray as xr
from numpyro.infer import MCMC

from bayes_irl._util.arviz_data import CHAINS
from bayes_irl.dynamics.coordinates import in_site_order
from bayes_irl.dynamics.program.tracing import Bound, Site
from bayes_irl.uncertainty.mcmc import STATISTICS, Chains, Tuning, run_nuts
from bayes_irl.uncertainty.mcmc import mixing as mixing


def sampled_chains(bound: Bound, key: jax.Array, draws: int, progress: bool | None) -> Chains:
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


def given_chains(bound: Bound, sites: dict[str, Site]) -> Chains:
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
