"""`Dynamics`: rules for how each column of the state changes."""
