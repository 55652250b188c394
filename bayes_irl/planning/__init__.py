"""Dynamic programming in pure JAX, on arrays. Nothing here knows a label."""
