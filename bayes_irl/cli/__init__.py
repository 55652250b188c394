"""The `bayes-irl` command, and study files."""

from bayes_irl.cli.commands import main

__all__ = ["main"]
