"""What one server offers, and all that its routes share."""

import asyncio
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.settings import Settings
from comitia.squad.squad import Squad
from comitia.starter import Client
from comitia.worker.temporary import TemporaryWorkers

if TYPE_CHECKING:
    from comitia.memory import Memory


class Site:
    """A client, and the squads that may be started through it.

    Args:
        has_worker: This process serves the client's task queue.
        may_start_workers: It may also serve the queue of a run that `comitia run` left waiting.
        rehearsals_only: Its worker has no key, so a real run could only fail.
        public_url: Where people reach the server, if by a name other than `localhost`.
        temporal_ui: The address of Temporal's UI, if it is not the embedded server's.
        memory: By default, the one in the settings' home.
    """

    def __init__(
        self,
        client: Client,
        settings: Settings,
        squads: Iterable[Squad] = (),
        *,
        has_worker: bool = False,
        may_start_workers: bool = False,
        rehearsals_only: bool = False,
        public_url: str | None = None,
        temporal_ui: str | None = None,
        memory: "Memory | None" = None,
    ) -> None:
        self.client = client
        self.store = client.store
        self.settings = settings
        self.squads = {squad.name: squad for squad in squads}
        client.connection.guards.add(*self.squads.values())
        self.workers = TemporaryWorkers(
            client, has_worker=has_worker, may_start=may_start_workers, has_key=not rehearsals_only
        )
        self.rehearsals_only = rehearsals_only
        self.public_url = public_url and origin_of(public_url)
        self.stopping = asyncio.Event()
        # Browsers share cookies between ports, so two homes on one machine need different names.
        self.cookie = f"comitia_{self.store.id}"
        self._temporal_ui = temporal_ui
        self._memory = memory
        self._opening_memory = threading.Lock()

    def squad(self, name: str) -> Squad:
        """Return a squad that this server serves."""
        if name not in self.squads:
            raise NotFoundError(f"This server serves no squad '{name}'. {did_you_mean(name, self.squads)}")
        return self.squads[name]

    def memory(self) -> "Memory":
        """Return memory, opening it at first use. It blocks, so call it off the event loop."""
        from comitia.memory import Memory

        with self._opening_memory:
            self._memory = self._memory or Memory(self.settings.home)
            return self._memory

    async def temporal_url(self, workflow_id: str, run_id: str) -> str | None:
        """Return a run's page in Temporal's UI, if its address is known."""
        if not (base := self._temporal_ui or self.client.connection.ui_url):
            return None
        namespace = (await self.client.connection.get()).namespace
        parts = ("namespaces", namespace, "workflows", workflow_id, run_id, "history")
        return "/".join([base.rstrip("/"), *(quote(part, safe="") for part in parts)])

    async def close(self) -> None:
        """Stop the workers that it started, and let go of memory."""
        await self.workers.close()
        if self._memory:
            await asyncio.to_thread(self._memory.close)


def origin_of(url: str) -> str:
    """Return a public address as browsers write it in `Origin`."""
    parts = urlsplit(url.lower())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise InputError(
            f"'{url}' is not a public URL. Write it with no path, like https://comitia.example.com."
        )
    return f"{parts.scheme}://{parts.netloc.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


def sign_in_link(url: str, code: str) -> str:
    """Write a link. Browsers send its fragment to no server, so the code reaches no log and no referrer."""
    return f"{url}/#/sign-in/{code}"
