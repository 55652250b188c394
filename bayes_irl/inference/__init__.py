"""Finding the reward's parameters, and what the expert would do if things changed."""
