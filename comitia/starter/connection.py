"""Reaches Temporal: the server that the environment names, or the embedded one."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from comitia.errors import InputError, UnavailableError
from comitia.settings import Settings
from comitia.stack import embedded_server, running_server
from comitia.starter.local_guards import LocalGuards

if TYPE_CHECKING:
    from temporalio.client import Client as TemporalClient


def configured() -> dict[str, Any]:
    """Return the SDK's own configuration, from `TEMPORAL_*` variables and its profile file."""
    from temporalio.envconfig import ClientConfig

    try:
        return dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        raise InputError(
            f"Temporal's settings cannot be read: {error}. Check the TEMPORAL_* variables."
        ) from None


def is_embedded() -> bool:
    """Tell whether no server is configured, so that Comitia runs its own."""
    return not configured().get("target_host")


class Connection:
    """Connects at first use, since reading closed runs needs no server.

    Attributes:
        ui_url: Of the embedded server's web UI, once connected.
        guards: Those that see text before it is sent to Temporal.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        start_server: bool = False,
        temporal: "TemporalClient | None" = None,
        **options: Any,
    ) -> None:
        self.settings = settings
        self._start_server = start_server
        self._options = options
        self._temporal = temporal
        self._turn = asyncio.Lock()
        self._held = AsyncExitStack()
        self.ui_url: str | None = None
        self.guards = LocalGuards()

    async def get(self) -> "TemporalClient":
        """Return the Temporal client.

        Raises:
            UnavailableError: There is no server.
        """
        async with self._turn:
            if self._temporal is None:
                self._temporal = await self._connect()
            return self._temporal

    async def _connect(self) -> "TemporalClient":
        from temporalio.client import Client as TemporalClient

        config = configured()
        if not config.get("target_host"):
            config = {"target_host": await self._join_embedded()}
        try:
            return await TemporalClient.connect(**config, **self._options)
        except (RuntimeError, ValueError) as error:
            raise UnavailableError(
                f"Cannot reach Temporal at {config['target_host']}: {str(error)[:300]}. "
                "Start it, or check TEMPORAL_ADDRESS and its TLS settings."
            ) from None

    async def _join_embedded(self) -> str:
        home = self.settings.home
        if not self._start_server and running_server(home) is None:
            raise UnavailableError(
                f"No Temporal server is running for {home}. Start `comitia up`, or set TEMPORAL_ADDRESS."
            )
        holder = embedded_server(home)
        server = await asyncio.to_thread(holder.__enter__)
        self._held.push_async_callback(asyncio.to_thread, holder.__exit__, None, None, None)
        self.ui_url = server.ui_url
        return server.address

    async def close(self) -> None:
        """Let go of the embedded server, which stops when nobody holds it."""
        await self._held.aclose()


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn an error from Temporal's API into one that says what was being done."""
    from temporalio.service import RPCError, RPCStatusCode

    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise InputError(f"Temporal refused to {doing}: {error.message}") from None
        raise UnavailableError(f"Temporal could not {doing}: {error.message}. Check the server.") from None
