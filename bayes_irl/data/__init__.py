"""Tables and trajectories in, integer-coded logs and counts out."""
