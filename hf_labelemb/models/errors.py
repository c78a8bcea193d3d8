"""The one exception for mistakes that a user can put right."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the place, the value and the remedy; the CLI prints it as it is."""


def quoted(values: Iterable[object], limit: int = 12) -> str:
    """List values for a message, cut short when there are many."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest
