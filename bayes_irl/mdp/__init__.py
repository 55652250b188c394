"""Sparse dynamics, the planner and known models. Nothing here knows a label."""
