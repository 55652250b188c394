"""Models of the dynamics: known, learned as Dirichlet rows, given by rules, or a program."""
