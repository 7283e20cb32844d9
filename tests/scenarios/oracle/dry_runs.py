"""The promises about dry runs: nothing acts in one, and nothing of one reaches a real run."""

import json

from tests.scenarios.log import Act, Blow, Call, DryEnd, DryStart
from tests.scenarios.oracle.evidence import is_under, told, words_in
from tests.scenarios.oracle.money import bill_of

_PLACEHOLDER = "[Not run:"


def _dry(evidence, kind, run=None):
    return [event for event in evidence.dry_events if isinstance(event, kind) and run in (None, event.run)]


def dry_acts(evidence):
    for act in _dry(evidence, Act):
        yield f"{told(act)} ran in a dry run."


def leaks_from_dry_runs(evidence):
    said = {call.word for call in _dry(evidence, Call)}
    for event in evidence.work():
        given = json.dumps(event.arguments) if isinstance(event, Act) else ""
        if words_in(event) & said or _PLACEHOLDER in given or "Set by hand." in given:
            yield f"{told(event)} was given something that only a dry run had."


def dry_spending(evidence):
    for start in _dry(evidence, DryStart):
        calls = _dry(evidence, Call, start.run)
        for name, cap in evidence.life.caps_in(start.chapter).items():
            if (spent := bill_of(calls)[name]) > cap:
                yield f"A dry run's bill was {spent} {name}, over its cap of {cap}."
        # After a mishap or a real `--from`, the record may rightly lack a reply that was once given.
        if evidence.all(Blow) or any(real.redo for real in evidence.starts.values()):
            continue
        real = [call for call in evidence.all(Call) if evidence.chapter_of(call) <= start.chapter]
        recorded = {(call.path, call.asked) for call in real if call.is_answered and call.is_usable}
        for call in calls:
            if (call.path, call.asked) in recorded and not (start.redo and is_under(call.path, start.redo)):
                yield f"{told(call)} was on record, and a dry run paid for it again."


def unsound_dry_runs(evidence):
    for end in _dry(evidence, DryEnd):
        if end.status not in ("completed", "failed"):
            yield f"A dry run was left {end.status}."
        elif not end.is_labelled or "InternalError" in end.errors:
            yield f"A dry run was refused, met a bug or has no label: {end.errors}"
