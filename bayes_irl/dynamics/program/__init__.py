"""A user's own NumPyro program as the model."""
