"""Finds a squad's mistakes before any money is spent."""

from comitia.squad.code import Code
from comitia.squad.squad import Squad


def require_sound(squad: Squad, code: Code | None = None) -> None:
    """Raise `SquadError` if the squad has mistakes. Tools and models are checked when `code` is given."""
