"""`comitia notify`."""

from typing import Annotated

import typer

from comitia.cli import options
from comitia.cli.output import ExitCode, print_json, print_table, text
from comitia.errors import InputError, UnavailableError, did_you_mean


def notify(
    people: Annotated[
        list[str] | None, typer.Argument(metavar="[NAMES]", help="Whom to try. By default, the team.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a trial notice, to see that the addresses work."""
    from comitia.activities.notices.addresses import addresses_of, check_addresses, send
    from comitia.activities.notices.wording import Notice
    from comitia.protocol.notices import Recipient
    from comitia.settings import Settings

    settings = Settings.load()
    known = [person for person in settings.address_book if person is not None]
    if unknown := [person for person in people or () if person not in known]:
        hint = did_you_mean(unknown[0], known)
        raise InputError(f"COMITIA_NOTIFY_PEOPLE has no address for '{unknown[0]}'. {hint}")
    if not people and None not in settings.address_book:
        raise InputError("The team has no address. Set COMITIA_NOTIFY, or name a person to try.")
    services = check_addresses(settings)
    trial = Notice("A trial notice", ["Comitia will write here when a run needs a person."], "inbox")
    errors: dict[Recipient, str | None] = {}
    for recipient, address in addresses_of(settings, people or [None]).items():
        try:
            send(trial, recipient, address, settings.dashboard)
            errors[recipient] = None
        except UnavailableError as error:
            errors[recipient] = str(error)
    if as_json:
        print_json([{**who.model_dump(), "service": services[who], "error": e} for who, e in errors.items()])
    else:
        rows = [
            (str(who), services[who], text(error, "red") if error else text("sent", "green"))
            for who, error in errors.items()
        ]
        print_table(["To", "Service", "Result"], rows)
    if any(errors.values()):
        raise typer.Exit(ExitCode.FAILED)
