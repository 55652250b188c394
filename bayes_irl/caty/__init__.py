"""The frequentist side: CATY's estimates, certificates and sample sizes (Lazzati et al. 2025)."""

from bayes_irl.caty.estimates import classify
from bayes_irl.caty.sample_sizes import SampleSize, offline_sample_size, online_sample_size

__all__ = ["SampleSize", "classify", "offline_sample_size", "online_sample_size"]
