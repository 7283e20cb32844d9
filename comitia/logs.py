"""Log lines on standard error, each with the trace id of the run that it is about."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Literal

from temporalio import activity, workflow

from comitia.formats.text import terminal_text
from comitia.protocol.public import trace_id_of

# At the level of information, these write a line for each request.
_TALKATIVE = ("httpx", "httpx2", "httpcore", "alembic", "anthropic", "mcp", "neo4j")


def configure_logging(format: Literal["text", "json"] = "text", level: int = logging.INFO) -> None:
    """Send every logger's lines to standard error, as text or as JSON Lines.

    A line written from a workflow, an activity or a tool carries its run's `trace_id`.
    """
    root = logging.getLogger()
    root.handlers = [handler for handler in root.handlers if not isinstance(handler, _Lines)]
    root.addHandler(_Lines(as_json=format == "json"))
    root.setLevel(level)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
    # The SDK would append a dictionary of ids to each message.
    activity.logger.activity_info_on_message = False
    workflow.logger.workflow_info_on_message = False


def _run_id() -> str | None:
    if workflow.in_workflow():
        return workflow.info().first_execution_run_id
    # Looked up, not imported: it loads the model SDK, and a process without it runs no activity.
    binding = sys.modules.get("comitia.activities.registration")
    run = binding.current_run.get() if binding and hasattr(binding, "current_run") else None
    return run.run_id if run else None


class _Lines(logging.Handler):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # A live display replaces the stream, so it is looked up each time.
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if run_id := _run_id():
            line |= {"run_id": run_id, "trace_id": trace_id_of(run_id)}
        error = record.exc_info[1] if record.exc_info else None
        if self._as_json:
            if record.exc_info and error:
                line["exception"] = logging.Formatter().formatException(record.exc_info)
            return json.dumps(line)
        trace = f" trace_id={line['trace_id']}" if run_id else ""
        message = line["message"] + (f" ({type(error).__name__}: {error})" if error else "")
        # Escaped, so that a message cannot pass for a line of its own.
        message = terminal_text(message).replace("\n", "\\n")
        return f"{line['time']} {line['level']} {line['logger']}{trace}: {message}"
