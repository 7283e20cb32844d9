"""Finds what the runs before a resume have already finished."""

from typing import TYPE_CHECKING

from comitia.protocol.lifecycle import READ_JOURNAL, JournalQuery
from comitia.protocol.payload import digest
from comitia.protocol.records import Outcome
from comitia.squad.node import Node, write_node
from comitia.squad.node import Step as Named
from comitia.workflows.place import Place

if TYPE_CHECKING:
    from comitia.workflows.brief import Brief
    from comitia.workflows.run import Run


class Journal:
    """Makes steps' keys and looks them up."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._definitions: dict[int, tuple[Node, str]] = {}
        self._fetched: dict[str, Outcome | None] = {}

    def salt(self, path: str) -> list[str]:
        """Return what makes a step new because a resume starts from it, from above it or from below it."""
        return [
            salt
            for start, salt in self._run.manifest.salts.items()
            if f"{path}/".startswith(f"{start}/") or start.startswith(f"{path}/")
        ]

    def own_salt(self, path: str) -> list[str]:
        """Return the same for a step's own calls, which starting from below it leaves as they were."""
        return [
            salt for start, salt in self._run.manifest.salts.items() if f"{path}/".startswith(f"{start}/")
        ]

    def key(self, place: Place, node: Node, brief: "Brief") -> str:
        """Hash a step's place, its definition and all that it is given.

        An item that has moved, or was missing from its list for a while, has a new key. Its steps then run
        again from their recorded calls, so that they claim their acts and save files under its new number.
        """
        salt = self.salt(place.identity)
        return digest(
            self._run.ref.lineage, place.path, salt, self.definition(node), brief.fingerprint, *place.slots
        )

    def definition(self, node: Node) -> str:
        """Hash a node, with the agents, teams and models below it."""
        if id(node) not in self._definitions:
            squad, manifest = self._run.squad, self._run.manifest
            agents = {
                name: [
                    agent.model_dump(mode="json", exclude_defaults=True),
                    manifest.prompts[name].fingerprint,
                ]
                for name, agent in squad.agents_under(node).items()
            }
            names = [found.name for found in squad.walk(node) if isinstance(found, Named)]
            teams = [write_node(squad.teams[name].flow) for name in names if name in squad.teams]
            models = [manifest.model, manifest.tiers] if agents else None
            # The node is kept so that its id cannot pass to another object.
            self._definitions[id(node)] = (node, digest(write_node(node), agents, teams, models))
        return self._definitions[id(node)][1]

    async def fetch(self, keys: list[str]) -> None:
        """Look many keys up in one activity, ahead of `find`."""
        missing = [key for key in keys if key not in self._fetched]
        while missing and self._run.manifest.parent_run_id:
            page = await self._run.call(READ_JOURNAL, JournalQuery(keys=missing))
            self._fetched |= {key: page.outcomes.get(key) for key in missing if key not in page.unread}
            missing = page.unread

    async def find(self, key: str) -> Outcome | None:
        """Return the outcome that an earlier run entered under a key."""
        await self.fetch([key])
        return self._fetched.pop(key, None)
