"""`comitia serve`."""

import asyncio
import getpass
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.cli import options
from comitia.cli.output import print_json, say, warn
from comitia.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from comitia.store.database import Store
    from comitia.web import Site

DEFAULT_PORT = 8400

PublicUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="COMITIA_PUBLIC_URL", help="Where people reach the server."),
]


def serve(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILES]", help="Squad files, or folders.", readable=False)
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = DEFAULT_PORT,
    worker: Annotated[bool, typer.Option(help="Also run the squads, in this process.")] = True,
    link: Annotated[bool, typer.Option(help="Print a link that signs you in once, as an operator.")] = True,
    task_queue: options.TaskQueue = "comitia",
    public_url: PublicUrl = None,
    temporal_ui: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="COMITIA_TEMPORAL_UI", help="Temporal's UI, for links."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve the dashboard and the HTTP API."""
    from comitia.settings import Settings
    from comitia.squad.loading.files import load_squads, squad_files
    from comitia.starter import connect
    from comitia.starter.connection import is_embedded
    from comitia.starter.needs import has_key
    from comitia.store.access import sites
    from comitia.web import Site, listen, run_server
    from comitia.worker.on_demand import note_sources, worker_on

    settings, squads = Settings.load(), load_squads(files) if files else []
    # A worker with no squads would take other workers' runs from the queue, and fail them.
    has_worker = worker and bool(squads)

    async def serve_until_stopped() -> None:
        async with AsyncExitStack() as stack:
            listener = stack.enter_context(listen(host, port))
            client = await stack.enter_async_context(connect(task_queue=task_queue, start_server=True))
            site = Site(
                client,
                settings,
                squads,
                has_worker=has_worker,
                may_start_workers=worker,
                rehearsals_only=worker and not has_key(),
                public_url=public_url,
                temporal_ui=temporal_ui,
            )
            await client.connection.get()
            if has_worker:
                await stack.enter_async_context(worker_on(client, task_queue, squads))
                if is_embedded():
                    await note_sources(client, task_queue, squad_files(files or []))
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, site.stopping.set)
            code = await client.store.write(_own_link) if link else None
            url = site.public_url or _address(host, listener.getsockname()[1])
            await client.store.write(sites.note_started, url)
            stack.push_async_callback(_note_stopped, client.store, url)
            _announce(site, host, url, code, as_json=as_json)
            await run_server(site, listener)

    asyncio.run(serve_until_stopped())


def _own_link(db: "Connection") -> str:
    from comitia.store.access import tokens

    # The login, as the other commands sign decisions. A container's user may have none.
    with suppress(KeyError, OSError, InputError):
        return tokens.own_link(db, getpass.getuser())
    return tokens.own_link(db, "operator")


def _address(host: str, port: int) -> str:
    shown = "localhost" if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
    return f"http://{shown}:{port}"


async def _note_stopped(store: "Store", url: str) -> None:
    from sqlalchemy.exc import DBAPIError

    from comitia.store.access import sites

    # A store that is down must not keep the server from stopping cleanly.
    with suppress(DBAPIError):
        await store.write(sites.note_stopped, url)


def _announce(site: "Site", host: str, url: str, code: str | None, *, as_json: bool) -> None:
    from comitia.web.site import sign_in_link

    link = sign_in_link(url, code) if code else None
    if host not in ("127.0.0.1", "::1", "localhost") and not url.startswith("https:"):
        warn("Other machines may reach this server, and tokens travel unencrypted. Put HTTPS in front of it.")
    if site.rehearsals_only and site.squads:
        warn("ANTHROPIC_API_KEY is not set, so runs can only be rehearsed.")
    if as_json:
        print_json({"url": url, "sign_in": link, "squads": sorted(site.squads)})
        return
    say(f"Comitia is at {url}, serving {', '.join(sorted(site.squads)) or 'no squads'}.")
    if link:
        say(f"Sign in (it works once, within an hour): {link}", "bold")
    sys.stdout.flush()
