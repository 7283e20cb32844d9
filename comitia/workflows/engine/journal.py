"""Finds what the runs before a resume have already finished."""

from comitia.protocol.keys import step_key
from comitia.protocol.lifecycle import READ_JOURNAL, JournalQuery
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import digest
from comitia.protocol.records import Outcome
from comitia.squad.node import Node, Step, write_node
from comitia.squad.squad import Squad
from comitia.workflows.engine.brief import Brief
from comitia.workflows.engine.place import Place
from comitia.workflows.engine.runtime import Runtime


class Journal:
    """Makes steps' keys and looks them up."""

    def __init__(self, manifest: Manifest, squad: Squad) -> None:
        self._manifest = manifest
        self._squad = squad
        self._definitions: dict[int, tuple[Node, str]] = {}
        self._fetched: dict[str, Outcome | None] = {}

    def salt(self, path: str) -> list[str]:
        """Return the salts for a step's journal key. `resume --from` adds one, so that the key changes.

        A step is run again if the resume starts at it, above it or below it.
        """
        return [
            salt
            for start, salt in self._manifest.salts.items()
            if f"{path}/".startswith(f"{start}/") or start.startswith(f"{path}/")
        ]

    def salt_from_above(self, path: str) -> list[str]:
        """Return the salts for a step's own calls. They are made afresh only from that step or above."""
        return [salt for start, salt in self._manifest.salts.items() if f"{path}/".startswith(f"{start}/")]

    def key(self, place: Place, node: Node, brief: Brief) -> str:
        """Hash a step's place, its definition and all that it is given.

        An item that has moved, or was missing from its list for a while, has a new key. Its steps then run
        again from their recorded calls, so that they claim their acts and save files under its new number.
        """
        salt = self.salt(place.identity)
        return step_key(
            self._manifest.run.key_lineage,
            place.path,
            salt,
            self.definition(node),
            brief.fingerprint,
            *place.slots,
            *self._replaced_within(place.identity),
        )

    def _replaced_within(self, path: str) -> list[tuple[str, str]]:
        replaced = self._manifest.replaced.items()
        return sorted((at, output.fingerprint) for at, output in replaced if f"{at}/".startswith(f"{path}/"))

    def definition(self, node: Node) -> str:
        """Hash a node, with the agents, teams and models below it."""
        if id(node) not in self._definitions:
            squad, manifest = self._squad, self._manifest
            agents = {
                name: [
                    agent.model_dump(mode="json", exclude_defaults=True),
                    manifest.prompts[name].fingerprint,
                ]
                for name, agent in squad.agents_under(node).items()
            }
            names = [found.name for found in squad.walk(node) if isinstance(found, Step)]
            teams = [write_node(squad.teams[name].flow) for name in names if name in squad.teams]
            models = [manifest.model, manifest.tiers] if agents else None
            # An edited function may ask for other steps, so neither it nor what holds it is reused whole.
            code = [manifest.flows[found.flow_name] for found in squad.walk(node) if found.flow_name]
            # The node is kept so that its id cannot pass to another object.
            self._definitions[id(node)] = (
                node,
                digest(write_node(node), agents, teams, models, *squad.guards, *code),
            )
        return self._definitions[id(node)][1]

    async def fetch(self, runtime: Runtime, keys: list[str]) -> None:
        """Look many keys up in one activity, ahead of `find`."""
        missing = [key for key in keys if key not in self._fetched]
        while missing and self._manifest.parent_run_id:
            page = await runtime.call(READ_JOURNAL, JournalQuery(keys=missing))
            self._fetched |= {key: page.outcomes.get(key) for key in missing if key not in page.unread}
            missing = page.unread

    async def find(self, runtime: Runtime, key: str) -> Outcome | None:
        """Return the outcome that an earlier run entered under a key."""
        await self.fetch(runtime, [key])
        return self._fetched.pop(key, None)
