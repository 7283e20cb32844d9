"""`comitia stream`. It reads the store, and starts no worker."""

import json
from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import options, output
from comitia.cli.resources import with_client

if TYPE_CHECKING:
    from comitia.starter import Client
    from comitia.starter.events import StreamEvent


def stream(
    run: options.Run,
    after: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Go on after the event with this number.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as one line of JSON.")] = False,
) -> None:
    """Print a run's text as it is written, until the run ends."""

    async def follow(client: "Client") -> None:
        printer = _Printer()
        async for event in (await client.handle(run)).stream(after=after):
            if as_json:
                print(json.dumps(event.model_dump(mode="json")), flush=True)
            else:
                printer.show(event)

    with_client(follow)


class _Printer:
    """Prints one reply at a time on standard output, and the rest of the news on standard error."""

    def __init__(self) -> None:
        self._stream: str | None = None
        # What came while another reply was being printed.
        self._held: list[StreamEvent] = []

    def show(self, event: "StreamEvent") -> None:
        waiting = deque([event])
        while waiting:
            event = waiting.popleft()
            if self._stream and getattr(event, "stream", None) != self._stream:
                self._held.append(event)
                continue
            self._print(event)
            if event.kind == "text_end":
                waiting, self._held = deque([*self._held, *waiting]), []

    def _print(self, event: "StreamEvent") -> None:
        from comitia.formats.text import terminal_text

        if event.kind == "text":
            if self._stream is None:
                output.note(f"{event.agent} at {event.path}:", "bold cyan")
            self._stream = event.stream
            print(terminal_text(event.text), end="", flush=True)
        elif event.kind == "text_end":
            self._stream = None
            print(flush=True)
            if not event.complete:
                output.note("That attempt did not finish, so its text is void.", "yellow")
        elif event.kind == "message" and event.message.role == "user" and event.message.text:
            output.note(f"{event.message.by or 'user'}> {event.message.text}", "bold")
        elif event.kind == "gate":
            output.note(
                f"{event.gate.id} is {event.gate.status}: {output.one_line(event.gate.prompt)}", "yellow"
            )
        elif event.kind == "step" and event.step.error:
            output.note(f"{event.step.path} failed: {event.step.error.message}", "red")
        elif event.kind == "end":
            why = event.error.message if event.error else event.stop_reason
            output.note(f"The run has ended: {event.status}{f' ({why})' if why else ''}.", "dim")
