"""The Bayesian side: Dirichlet posteriors in NumPyro, their draws, and the guard."""
