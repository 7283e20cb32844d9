"""`comitia send`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.cli import options, output
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.cli.run_control import RunControl

_RECEIPTS = {
    "delivered": "Delivered '{}'.",
    "kept": "Sent '{}'. Nothing waits for it yet, so the run keeps it.",
    "repeat": "An event '{}' with this id came before, so nothing changed.",
}


def send(
    run: options.Run,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The event's name.")],
    data: Annotated[str | None, typer.Argument(metavar="[JSON]", help="What the event carries.")] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Makes sending this event twice harmless.")
    ] = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
) -> None:
    """Send an event to a flow or a wait node, and follow the run on."""
    from comitia.cli import run_control

    carried = None if data is None else _parsed(data)

    async def act(control: "RunControl") -> None:
        found = await control.reconciled(run)
        handle = await control.client.handle(found.run_id)
        if found.is_open:
            await control.attend(found, "maybe models")
        else:
            await control.follow(handle).skip_the_past()
        receipt = await handle.send(name, carried, id=id)
        output.note(_RECEIPTS[receipt.status].format(receipt.name), "green")

    run_control.run_and_report(act, as_json=as_json, out=out, by=None)


def _parsed(text: str) -> Any:
    from comitia.protocol.payload import from_json

    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(
            f"The event's data is not JSON ({error}). Write it like '{{\"amount\": 5}}' or '\"yes\"'."
        ) from None
