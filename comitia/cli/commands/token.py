"""`comitia token`."""

from typing import Annotated

import typer

from comitia.cli import options
from comitia.cli.commands.serve import DEFAULT_PORT, PublicUrl
from comitia.cli.output import clock, note, print_json, print_result, print_table, say
from comitia.cli.resources import database

Name = Annotated[str, typer.Argument(metavar="NAME", help="The holder, whose decisions carry this name.")]

commands = typer.Typer(help="Say who may use the dashboard and the HTTP API.", no_args_is_help=True)


@commands.command()
def issue(
    name: Name,
    role: Annotated[str, typer.Option(help="viewer, approver or operator.")] = "viewer",
    context: options.Context = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The memory that it may use. With --context, by default none."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a new token. With --context, it sees and starts only runs with those values."""
    from comitia.store.access import tokens

    with database(writing=True) as db:
        secret = tokens.issue(db, name, role, options.parse_context(context), namespace or ())
    if as_json:
        print_json({"name": name, "role": role, "token": secret})
    else:
        say(secret)
        note(f"This is {name}'s token, as {role}. Only its hash is stored, so it cannot be shown again.")


@commands.command()
def link(name: Name, public_url: PublicUrl = None, as_json: options.AsJson = False) -> None:
    """Print a link that signs a token's holder in once, within an hour."""
    from comitia.store.access import sites, tokens
    from comitia.web.site import origin_of, sign_in_link

    with database(writing=True) as db:
        url = origin_of(public_url or sites.latest(db) or f"http://127.0.0.1:{DEFAULT_PORT}")
        address = sign_in_link(url, tokens.new_link(db, name))
    print_result({"name": name, "sign_in": address}, address, as_json=as_json)


@commands.command("list")
def list_tokens(as_json: options.AsJson = False) -> None:
    """List the tokens, without their secrets."""
    from comitia.store.access import tokens

    with database(writing=True) as db:
        found = tokens.everyone(db)
    if as_json:
        print_json(found)
    elif not found:
        say("There are no tokens. Make one with: comitia token issue NAME --role approver")
    else:
        rows = [
            [
                each.name,
                each.role,
                " ".join(f"{key}={value}" for key, value in each.context.items()),
                " ".join(each.namespaces) or ("none" if each.context else "all"),
                clock(each.created_at),
            ]
            for each in found
        ]
        print_table(["Name", "Role", "Pinned to", "Memory", "Issued"], rows)


@commands.command()
def revoke(name: Name, as_json: options.AsJson = False) -> None:
    """End a token at once, with its links and browser sessions."""
    from comitia.store.access import tokens

    with database(writing=True) as db:
        tokens.revoke(db, name)
    print_result({"revoked": name}, f"Revoked {name}'s token.", as_json=as_json)
