"""The promises about a conversation: each message is stored and read once, and its reply is the model's."""

from collections import Counter
from itertools import pairwise

from tests.scenarios.log import Call, History, Said, Streamed


def lost_or_doubled_messages(evidence):
    for history in evidence.all(History):
        for said in evidence.all(Said, history.run):
            if said.number and said.at <= history.at and history.said.get(said.number) != said.text:
                yield f"{said.text} was given the number {said.number}, and the history lacks it there."
        for text, count in Counter(history.said.values()).items():
            if count > 1:
                yield f"The history has {text} {count} times."
    for call in evidence.all(Call):
        if len(set(call.messages)) < len(call.messages):
            yield f"The call at {call.path} was told a message twice: {call.messages}."


def rewritten_histories(evidence):
    # A run that was refused as it opened has no history.
    for earlier, later in pairwise(history for history in evidence.all(History) if history.said):
        if not (
            earlier.said.items() <= later.said.items() and earlier.replies.items() <= later.replies.items()
        ):
            yield f"The history was {earlier}, and later {later}."


def untrue_replies(evidence):
    calls = evidence.all(Call)
    for history in evidence.all(History):
        for number, reply in history.replies.items():
            # The task, and a chat that opens again, have no message of the talker's.
            asked = history.said.get(number) if number > 1 else None
            if not any(call.word == reply and asked in (None, *call.messages[-1:]) for call in calls):
                yield f"No model wrote {reply} in reply to message {number}."
    for streamed in evidence.all(Streamed):
        if streamed.text not in (call.word for call in evidence.all(Call, streamed.run)):
            yield f"The pieces of a stream add up to {streamed.text}, which no model wrote."
