"""The promises about questions, notes and pauses."""

from itertools import pairwise

from tests.scenarios.log import UNFIT, Act, Ask, Call, Decision, Hold, Note
from tests.scenarios.nodes import id_in
from tests.scenarios.oracle.evidence import by_item, told, words_in
from tests.scenarios.oracle.refusals import finished_before


def _answers(evidence, *replies):
    return [d for d in evidence.all(Decision) if d.action == "answer" and d.reply in replies]


def unanswered_questions(evidence):
    for answer in _answers(evidence, "accepted"):
        options = evidence.line_of(answer.ask)[-1].options
        rule = options.get("can_ask", options)
        people = rule.get("people") if isinstance(rule, dict) else None
        if answer.answer == UNFIT or (people and answer.by not in people):
            yield f"{told(answer.ask)} took {answer.answer!r} from {answer.by}."
    given = [(evidence.line_of(a.ask)[-1].id, a.at) for a in _answers(evidence, "accepted", "unknown")]
    for event in evidence.work():
        for parent, child in pairwise(evidence.line_of(event)):
            # A branch may fail and be gone round, so only what stands in sequence is sure to have passed.
            for node in finished_before(parent, child):
                is_answered = any(id == node.id and at <= event.at for id, at in given)
                if node.kind == "question" and node.slot != "branches" and not is_answered:
                    yield f"{told(event)} came after {node.id}, which nobody had answered."


def repeated_questions(evidence):
    for answer in _answers(evidence, "accepted"):
        first = answer.ask
        for ask in evidence.all(Ask):
            is_same = (ask.path, ask.prompt, ask.subject) == (first.path, first.prompt, first.subject)
            if (
                is_same
                and ask.run != first.run
                and ask.at > answer.at
                and not _is_excused(evidence, first, ask)
            ):
                yield f"{told(ask)} was answered, and then asked again."


def _is_excused(evidence, first, again):
    is_of_another_item = len({by_item(ask.path, evidence.tree_of(ask)) for ask in (first, again)}) > 1
    return is_of_another_item or evidence.is_redone(first.path, first, again)


def _began_after(evidence, event, moment):
    """Tell whether an event rests on a reply asked for after a moment, and so was not in flight then."""
    calls = evidence.all(Call)
    earlier = {call.word for call in calls if call.at <= moment}
    return bool(words_in(event) & ({call.word for call in calls} - earlier))


def unheard_notes(evidence):
    for note in evidence.all(Note):
        for call in evidence.all(Call):
            parts = [id_in(part) for part in call.path.split("/")]
            node = (evidence.line_of(call) or [evidence.life.tree])[-1]
            is_meant = (node.kind, node.id) == ("agent", parts[-1]) and note.step in (None, *parts)
            times = call.notes.count(note.text)
            if times > is_meant:
                yield f"{told(call)} holds {note.text}, for {note.step or 'all'}, {times} times."
            is_later = evidence.chapter_of(call) > evidence.chapter_of(note)
            is_due = note.reply == "accepted" and (is_later or _began_after(evidence, call, note.replied_at))
            if is_meant and is_due and not times:
                yield f"{told(call)} began after {note.text}, and lacks it."


def work_in_a_pause(evidence):
    for hold in evidence.all(Hold):
        for event in evidence.all(Call | Act, hold.run):
            if event.at < hold.until and _began_after(evidence, event, hold.at):
                yield f"{told(event)} began while the run was paused."
