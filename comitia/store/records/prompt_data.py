"""Users' messages and recalled passages, recorded as data beside the prompts that show them."""

from sqlalchemy import Connection

from comitia.protocol import keys
from comitia.protocol.calls import ModelCall
from comitia.protocol.conversations import LATEST_MESSAGE, MESSAGE
from comitia.protocol.memory import ShownPassage
from comitia.protocol.messages import StoredMessage
from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.store import content
from comitia.store.records import legacy_prompts

# Only memory writes a block that starts so: what users and models wrote comes inside other tags.
RECALLED = "<recalled_memory>"


def record_passages(db: Connection, run: RunRef, text: str, shown: list[ShownPassage]) -> None:
    """Record the passages that a recall's text was written from."""
    content.put_blob(db, run, keys.recalled_passages(text), [passage.compact() for passage in shown])


def passages(db: Connection, lineage: str, text: str) -> list[ShownPassage]:
    """Return the passages that a recall's text shows."""
    recorded = content.find_blob(db, lineage, keys.recalled_passages(text))
    return [ShownPassage(**each) for each in recorded] if recorded else legacy_prompts.passages(text)


def latest_passages(db: Connection, lineage: str, messages: list[StoredMessage]) -> list[ShownPassage]:
    """Return the passages that a conversation was last given at the start of a turn."""
    texts = [text for m in messages if m.role == "user" for text in m.texts if text.startswith(RECALLED)]
    return passages(db, lineage, texts[-1]) if texts else []


def record_user_message(db: Connection, call: ModelCall) -> None:
    """Record the latest message that a call brings from the user. The first record for a step stands."""
    said = [part for part in call.parts if part.source == "user" and part.label in (MESSAGE, LATEST_MESSAGE)]
    if said:
        content.put_blob(
            db, call.run, keys.chat_message(call.run.run_id, call.path), said[-1].value.compact()
        )


def user_message(db: Connection, run: RunRef, path: str) -> str | None:
    """Return the user's message that the step at a path answers, if there is one."""
    if recorded := content.find_blob(db, run.lineage, keys.chat_message(run.run_id, path)):
        return str(content.unpack(db, run.lineage, Value(**recorded)))
    return legacy_prompts.user_message(db, run, path)
