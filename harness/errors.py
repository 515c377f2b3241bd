"""The one error that means bad input, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user supplied is wrong. The command line prints the message and exits with status 2."""


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    names = sorted(valid)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names) or '(none)'}"
    return f"unknown {what} {name!r}; {hint}"
