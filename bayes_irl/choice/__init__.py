"""How an expert chooses: the likelihood of its decisions, populations, and priors."""
