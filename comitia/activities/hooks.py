"""Decides which workflows a run starts when something happens in it."""

from collections.abc import Callable

from comitia.activities.services import Services
from comitia.protocol.manifest import Hook, Manifest
from comitia.squad.squad import Squad

HookRule = Callable[[Services, Squad, Manifest], Hook | None]
HOOK_RULES: list[HookRule] = []


def hook_rule(rule: HookRule) -> HookRule:
    """Register a function that is asked, as each run opens, for a hook to give it."""
    HOOK_RULES.append(rule)
    return rule
