"""Refusing a job that is too large for this machine, before it starts to swap."""

from lm.errors import UserError

SMALL = 100_000_000  # bytes that any machine has


def check_memory(needed: float, what: str, advice: str) -> None:
    """Raise a UserError if `what`, which needs so many bytes, exceeds the machine's memory."""
    if needed < SMALL:
        return
    import psutil

    total = psutil.virtual_memory().total
    if needed > total:
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB. {advice}"
        )
