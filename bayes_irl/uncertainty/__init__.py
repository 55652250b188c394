"""What all intervals share: the map over draws, cluster weights, Dirichlet rows and quantiles."""
