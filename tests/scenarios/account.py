"""Tells a played life in words, for whoever has to mend what it broke."""

import json

from tests.scenarios.log import (
    Act,
    Ask,
    Blow,
    Call,
    Decision,
    DryEnd,
    DryStart,
    End,
    Found,
    History,
    Hold,
    NeighboursCall,
    Note,
    Notice,
    Said,
    Sent,
    Start,
    Stop,
    Streamed,
)


def account_of(story):
    life = story.life
    lines = [
        f"Life {life.seed}, leaning to {life.leaning}. Budget {life.budget}, settings {life.settings}.",
        f"{life.temper}, limit {life.limit}",
        *_outline(life.tree, 1),
    ]
    runs = {
        start.run: number
        for number, start in enumerate((e for e in story.events if isinstance(e, Start | DryStart)), 1)
    }
    for event in story.events:
        lines.append(
            f"{event.at - story.events[0].at:6.2f} s  run {runs.get(event.run)}  {_told(event, life)}"
        )
    return "\n".join([*lines, *(f"BROKEN, {breach.check}: {breach.why}" for breach in story.breaches)])


def _outline(node, depth):
    facts = ", ".join(f"{name}={value}" for name, value in (node.options | node.traits).items())
    yield f"{'  ' * depth}{node.slot}: {node.id} {facts:.200}"
    for child in node.children:
        yield from _outline(child, depth + 1)


def _told(event, life):
    match event:
        case Start():
            edits = "".join(
                f"; {e.node} gets {e.options or e.traits}" for e in life.chapters[event.chapter].edits
            )
            redo = f" from {event.redo}" if event.redo else ""
            return f"STARTS with {life.caps_in(event.chapter)}{redo}{edits}"
        case DryStart():
            return f"STARTS DRY, as {life.chapters[event.chapter].what_if}"
        case DryEnd():
            return f"ENDS DRY {event.status}: {event.errors}"
        case Call():
            tokens = sum(count for count in event.usage.values() if isinstance(count, int))
            answer = event.fault or (event.word if event.is_answered else "the client left")
            return f"{event.path} calls {event.model}: {answer}, {tokens} tokens {' '.join(event.notes)}"
        case NeighboursCall():
            return f"the neighbour calls {event.model}, beside {event.beside}: {event.usage}"
        case Act():
            then = f", and {event.misconduct}" if event.misconduct else ""
            return f"{event.tool} RUNS with {json.dumps(event.arguments):.150}, key {event.key:.6}{then}"
        case Ask():
            return f"{event.path} asks: {event.prompt:.60} {json.dumps(event.subject):.150}"
        case Decision():
            extra = f" with {given}" if (given := event.edit or event.adds or event.answer) else ""
            return f"{event.by or 'nobody'}: {event.action} {event.ask.path}{extra} ({event.reply})"
        case Note():
            return f"NOTE {event.text} for {event.step or 'all'} ({event.reply})"
        case Hold():
            return f"PAUSED for {event.until - event.at:.1f} s"
        case Sent():
            return f"EVENT {event.name}"
        case Said():
            return f"the person sends {event.text}, number {event.number}"
        case Streamed():
            return f"the person is streamed {event.text}"
        case History():
            return f"the history has {event.said} and {event.replies}"
        case Stop():
            return f"the guard {'FAILS' if event.has_failed else 'BLOCKS'} {' '.join(event.words)}"
        case Found():
            return f"the {event.place} HOLDS {event.secret}"
        case Notice():
            return f"the team reads: {event.title}"
        case Blow():
            return event.kind.upper()
        case End():
            return (
                f"ENDS {event.status}, ok={event.ok}: {event.error or event.stop_reason} {event.message:.200}"
            )
