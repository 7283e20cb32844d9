"""People hear of what went wrong, and hear nothing of what a run works on."""

from tests.scenarios.log import End, Notice

_UNTOLD_STOPS = ("rejected", "blocked")


def wrong_notices(evidence):
    if not evidence.life.has_notices:
        return
    for end in evidence.all(End):
        if not end.opened or end.stalled or evidence.blows(end.run):
            continue
        is_due = end.status != "cancelled" and not end.ok and end.stop_reason not in _UNTOLD_STOPS
        is_told = any(notice.is_of_failure for notice in evidence.all(Notice, end.run))
        if is_due != is_told:
            how = end.error or end.stop_reason or end.status
            yield f"The run ended with {how}, and the team was {'' if is_told else 'not '}told of a failure."
    for notice in evidence.all(Notice):
        if "word-" in notice.text and not notice.title.startswith("An answer"):
            yield f"'{notice.title}' holds a model's words."
    if any(isinstance(event, Notice) for event in evidence.dry_events):
        yield "A dry run sent a notice."
