"""The promises about money, by the double's own bill."""

from tests.scenarios.log import Call, Decision
from tests.scenarios.oracle.evidence import told, words_in
from tests.scenarios.toolbox import PRICES

_RATES = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}
IN_FLIGHT_SECONDS = 5


def bill_of(calls):
    counts = [
        (call.usage.get(kind, 0), PRICES[call.model][rate]) for call in calls for kind, rate in _RATES.items()
    ]
    return {
        "calls": sum(call.is_answered for call in calls),
        "tokens": sum(count for count, _ in counts),
        "usd": round(sum(count * rate for count, rate in counts) / 1e6, 8),
    }


def repeated_calls(evidence):
    latest = {}
    for call in evidence.all(Call):
        earlier = latest.get((call.path, call.asked))
        if earlier and call.usage and not evidence.is_redone(call.path, earlier, call):
            yield f"{told(call)} was answered, and then paid for again."
        if call.is_answered and call.is_usable and not may_be_lost(evidence, call):
            latest[call.path, call.asked] = call


def passed_caps(evidence):
    caps = {}
    for number in sorted({start.chapter for start in evidence.starts.values()}):
        raises = [
            d for d in evidence.all(Decision) if evidence.chapter_of(d) == number and d.reply != "refused"
        ]
        for name, cap in evidence.life.caps_in(number).items():
            caps[name] = max(caps.get(name, 0), cap + sum(decision.adds.get(name, 0) for decision in raises))
        calls = [call for call in evidence.all(Call) if evidence.chapter_of(call) <= number]
        bill = bill_of(calls)
        # A reply that never reached the record is paid for in tokens and dollars, and is not a call.
        bill["calls"] -= sum(call.is_answered and may_be_lost(evidence, call) for call in calls)
        for name, cap in caps.items():
            if bill[name] > cap:
                yield f"By start {number + 1} the bill was {bill[name]} {name}, over the cap of {cap}."


def may_be_lost(evidence, call):
    """Tell whether a mishap struck as a reply was on its way, and nothing shows that the reply arrived."""
    is_struck = any(blow.at - IN_FLIGHT_SECONDS <= call.at for blow in evidence.blows(call.run))
    return is_struck and not any(call.word in words_in(event) for event in evidence.work(call.run))
