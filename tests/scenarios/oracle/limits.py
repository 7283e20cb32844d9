"""The promises about limits across runs, by the double's own bill and by what was open on the wire."""

import math

from tests.scenarios.log import Blow, Call, End, NeighboursCall
from tests.scenarios.oracle.money import IN_FLIGHT_SECONDS, bill_of, may_be_lost


def passed_limits(evidence):
    calls = [e for e in (*evidence.events, *evidence.dry_events) if isinstance(e, Call | NeighboursCall)]
    for number in range(len(evidence.life.chapters)):
        raised_at = min((s.at for s in evidence.starts.values() if s.chapter > number), default=math.inf)
        so_far = [call for call in calls if call.at < raised_at]
        used = bill_of(so_far) | {"at_once": max((call.beside + 1 for call in so_far), default=0)}
        # As in a budget, a reply that never reached the record is not a call.
        used["calls"] -= sum(call.is_answered and _may_be_lost(evidence, call) for call in so_far)
        for name, cap in evidence.life.limit_in(number).items():
            if used[name] > cap:
                yield f"By start {number + 1} the runs had {used[name]} {name}, over the limit of {cap}."


def _may_be_lost(evidence, call):
    if isinstance(call, Call):
        return may_be_lost(evidence, call)
    return any(b.kind == "restart" and abs(b.at - call.at) <= IN_FLIGHT_SECONDS for b in evidence.all(Blow))


def groundless_stops(evidence):
    caps = evidence.life.limit.keys() - {"at_once"}
    for end in evidence.all(End):
        if end.limit and not (caps and end.stop_reason == "budget_exceeded"):
            yield f"Start {evidence.chapter_of(end) + 1} names a limit that cannot have stopped it."
