"""Every activity that a worker registers."""

from collections.abc import Callable
from typing import Any

from comitia.activities.flows.advancing import advance_flow
from comitia.activities.memory.archive import archive_run
from comitia.activities.memory.catalog import find_similar_entries, learn_entry, shortlist, update_entry
from comitia.activities.memory.ingestion import ingest_batch
from comitia.activities.memory.recall import recall, remember
from comitia.activities.model.batches import advance_batches, queue_calls
from comitia.activities.model.call import call_model, estimate_call, read_spend
from comitia.activities.model.conversation_text import split_text, write_transcript
from comitia.activities.model.tiers import choose_tier
from comitia.activities.notices.delivery import list_recipients, send_notice
from comitia.activities.quality.comparing import read_task_page, record_trials
from comitia.activities.quality.judging import prepare_judging, read_ending, record_scores
from comitia.activities.registration import Implementation, bind
from comitia.activities.runs.chat import number_opening, receive_messages, record_reply
from comitia.activities.runs.child_output import read_output, read_usage
from comitia.activities.runs.guarding import guard_parts, guard_sent
from comitia.activities.runs.open_run import open_run
from comitia.activities.runs.records import (
    begin_hand_over,
    close_run,
    find_event,
    prepare_gate,
    read_journal,
    read_manifest,
    write_records,
)
from comitia.activities.runs.traces import export_trace
from comitia.activities.runs.webhook import send_webhook
from comitia.activities.services import Services
from comitia.activities.tools.call import call_tool
from comitia.activities.tools.long_results import read_result
from comitia.activities.values.answers import check_answer
from comitia.activities.values.operations import (
    check_edit,
    collect_items,
    fill_template,
    pack_value,
    read_items,
    save_file,
    validate_value,
)

IMPLEMENTATIONS: list[Implementation[Any, Any]] = [
    advance_flow,
    archive_run,
    shortlist,
    find_similar_entries,
    learn_entry,
    update_entry,
    ingest_batch,
    recall,
    remember,
    queue_calls,
    advance_batches,
    call_model,
    estimate_call,
    read_spend,
    write_transcript,
    split_text,
    choose_tier,
    read_task_page,
    record_trials,
    prepare_judging,
    read_ending,
    record_scores,
    read_output,
    read_usage,
    open_run,
    write_records,
    begin_hand_over,
    read_manifest,
    read_journal,
    find_event,
    prepare_gate,
    receive_messages,
    number_opening,
    record_reply,
    close_run,
    export_trace,
    send_webhook,
    list_recipients,
    send_notice,
    guard_sent,
    guard_parts,
    call_tool,
    read_result,
    pack_value,
    fill_template,
    save_file,
    validate_value,
    check_edit,
    check_answer,
    read_items,
    collect_items,
]


def activities_for(services: Services) -> list[Callable[..., Any]]:
    """Return the activities of one worker."""
    return [bind(implementation, services) for implementation in IMPLEMENTATIONS]
