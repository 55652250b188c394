"""Known models, simulation, and the logs set in a model's terms."""
