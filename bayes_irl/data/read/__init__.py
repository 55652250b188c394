"""Files, frames and trajectories in, a `Log` out."""
