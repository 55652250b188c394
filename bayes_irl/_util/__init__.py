"""Errors, argument checks, limits and atomic files. Nothing here knows a decision process."""
