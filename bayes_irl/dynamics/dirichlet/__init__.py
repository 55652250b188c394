"""The default model: Dirichlet rows, under a prior that is learned from the log."""
