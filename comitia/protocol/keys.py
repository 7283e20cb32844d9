"""The hashes under which the store keeps things for later runs, histories and requests to find.

Each one's input is a stored format. Changing it would make old runs pay and act again, and
`tests/compatibility/` fails if it does. A *salt* is what `resume --from` adds to make a step's keys new.
"""

from typing import Any

from comitia.protocol.payload import digest, unordered_digest


def value_ref(data: Any) -> str:
    """Name a JSON value by its content."""
    return digest(data)


def message_hash(parent: str | None, role: str, content: Any) -> str:
    """Name a conversation up to and including a message."""
    return digest(parent, role, content)


def step_key(lineage: str, path: str, salts: list[str], *asked: Any) -> str:
    """Name what a step is or asks for: its journal entry, a model call, a tool call, a gate or a lookup."""
    return digest(lineage, path, salts, *asked)


def gate_id(run_id: str, path: str) -> str:
    """Name a gate. The run's id is in it so that a late signal cannot open the same gate of a resume."""
    return digest(run_id, path)[:10]


def act_signature(site: str, tool: str, arguments: Any) -> str:
    """Name what a tool call does, wherever it stands in a list."""
    return unordered_digest(site, tool, arguments)


def reissued_key(key: str, run_id: str) -> str:
    """Make an idempotency key for a call whose own key another call has taken over."""
    return digest(key, run_id)


def list_page(fingerprint: str, start: int) -> str:
    """Name one page of a long list."""
    return digest(fingerprint, "page", start)


def list_input(run_id: str, place: str) -> str:
    """Name the list that an `each` was given in one run."""
    return digest(run_id, "list", place)


def list_history(path: str) -> str:
    """Name the record of the items that an `each` has had."""
    return digest("list", path)


def chat_message(run_id: str, path: str) -> str:
    """Name the person's message that a step answers."""
    return digest("message", run_id, path)


def flow_turns(run_id: str, path: str) -> str:
    """Begin the names of a flow's turns in one run."""
    return digest("flow turns", run_id, path)


def flow_memories(path: str) -> str:
    """Begin the names of what a flow remembers from run to run."""
    return digest("flow memories", path)


def event_mark(name: str, id: str) -> str:
    """Name an event by its sender's id, so that a repeat is known."""
    return digest("event", name, id)[:16]


def recalled_passages(text: str) -> str:
    """Name the passages behind the text that a recall showed."""
    return digest("passages", text)


def refusal_reason(message: str) -> str:
    """Name the reason that a model gave for the refusal with this hash."""
    return digest(message, "refusal")


def shown_text(run_id: str, stream: str) -> str:
    """Name what a run's followers were shown of one attempt's reply."""
    return digest("shown", run_id, stream)


def long_result(name: str) -> str:
    """Name the whole of a tool's result of which a model was shown the start."""
    return digest("long result", name)


def recorded_call(call_key: str) -> str:
    """Name a dry run's copy of what one tool call of the real run gave."""
    return digest("recorded call", call_key)


def recorded_calls(tool: str, arguments: Any) -> str:
    """Name a dry run's copy of all that a tool gave the real run for some arguments."""
    return unordered_digest("recorded calls", tool, arguments)


def quarantined(call: str) -> str:
    """Name the encrypted copy of a reply or a result on which a guard failed."""
    return digest("quarantined", call)


def attempt_id(run_id: str, call_id: str, number: int) -> str:
    """Name an attempt at a model call to the limits that it is charged to."""
    return digest(run_id, call_id, number)


def pot_id(limit_id: str, period: str, by: str | None, value: str) -> str:
    """Name what one value of the context uses of a limit in a period."""
    return digest(limit_id, period, by, value)


def limit_notice(pot: str, caps: dict[str, float]) -> str:
    """Name the notice that a pot is nearly used up. Other caps make it another notice."""
    return f"{pot}/{unordered_digest(caps)}"


def catalog_entry_id(squad: str, scope: str, name: str) -> str:
    """Name an entry of a catalog."""
    return digest(squad, scope, name)[:10]


def catalog_index(squad: str, scope: str, executors: list[str], declared: list[str]) -> str:
    """Name the namespace in which a large catalog is searched."""
    return f"catalog/{digest(squad, scope, executors, declared)}"


def webhook_id(run_id: str, event: str, approval_id: str | None) -> str:
    """Name a delivery, so that its receiver can tell a repeat."""
    return f"msg_{digest(run_id, event, approval_id)}"


def limit_delivery_id(store_id: str, key: str) -> str:
    """Name the one announcement of a limit's pot in a period."""
    return f"limit-{digest(store_id, key)[:24]}"


def comparison_id(store_id: str, experiment: Any) -> str:
    """Make the workflow id under which the same comparison is picked up again."""
    return f"compare-{digest(store_id, experiment)[:16]}"


def ingestion_id(request: Any, task_queue: str) -> str:
    """Make the workflow id under which the same ingestion is picked up again."""
    return f"ingest-{digest(request, task_queue)[:12]}"


def api_start_id(context: dict[str, Any], idempotency_key: str) -> str:
    """Make the workflow id of a run that an HTTP request with an `Idempotency-Key` starts."""
    return f"api-{digest(sorted(context.items()), idempotency_key)[:24]}"
