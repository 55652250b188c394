"""Dirichlet posteriors in NumPyro, the learned prior, and users' programs."""
