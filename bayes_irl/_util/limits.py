"""Refuse at once what cannot fit in memory."""

import psutil

from bayes_irl._util.errors import InputError


def check_memory(needed: float, what: str, mend: str) -> None:
    """Raise if `what` needs more bytes than this machine has free."""
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {mend}"
        )
