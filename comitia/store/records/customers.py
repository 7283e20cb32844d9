"""Tells what is one customer's. A customer is the runs whose context has some values."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from comitia.errors import InputError
from comitia.formats.text import one_spelling
from comitia.protocol.limits import text_at
from comitia.protocol.manifest import Manifest
from comitia.protocol.memory import namespace_from
from comitia.protocol.payload import digest
from comitia.protocol.values import as_text
from comitia.squad.context_values import PREFIX
from comitia.squad.references import BrokenReferenceError, evaluate, is_reference
from comitia.store.records import runs as stored_runs
from comitia.store.records.recording import indexed_text
from comitia.store.tables import run_context, runs

# The key, in the metadata of a note or an archived deliverable, of the `owner_mark` of each who wrote it.
OWNERS = "owners"


def owner_mark(context: Mapping[str, Any]) -> str:
    """Say whose something is, in hashes, so that it can be erased even after its run has been pruned."""
    return " ".join(sorted(digest(name, indexed_text(value))[:16] for name, value in context.items()))


@dataclass(frozen=True)
class Customer:
    """Whoever has all these values in a context. They are compared as text, as `list` compares them."""

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not self.values:
            raise InputError("Say whose data to erase, with at least one context value such as tenant=acme.")
        for name, value in self.values.items():
            if not name.strip() or value is None or not indexed_text(value).strip():
                raise InputError(f"'{name}=' is incomplete, so nothing was erased. Write it as tenant=acme.")

    @property
    def mark(self) -> str:
        """The hashes of the values."""
        return owner_mark(self.values)

    def owns(self, mark: str) -> bool:
        """Tell whether an `owner_mark` is of a context of this customer's."""
        return set(self.mark.split()) <= set(mark.split())

    def has(self, context: Mapping[str, Any]) -> bool:
        """Tell whether a context is one of this customer's."""
        return self.owns(owner_mark(context))

    def require_whole_values(self, db: Connection) -> None:
        """Refuse a name that is written as for a limit, which would find nobody and seem to have erased them.

        Raises:
            InputError: Some run has a value only under such a name.
        """
        for name, value in self.values.items():
            if "." in name and not _is_indexed(db, name, value) and is_stored(db, name, as_text(value)):
                key, dot, _ = name.removeprefix(PREFIX).partition(".")
                advice = (
                    f"Erasing cannot look inside '{key}'. Give all of it, as in {key}:='{{…}}'."
                    if dot
                    else f"Leave out '{PREFIX}', as in {key}=VALUE."
                )
                raise InputError(f"No run's context has the key '{name}', so nothing was erased. {advice}")

    def lineages(self, db: Connection) -> list[str]:
        """Return the customer's lineages."""
        return list(
            db.scalars(select(runs.c.lineage).where(*stored_runs.with_context(self.values)).distinct())
        )

    def open_runs(self, db: Connection) -> list[stored_runs.RunSummary]:
        """Return the customer's runs that have yet to end."""
        query = select(runs).where(*stored_runs.with_context(self.values), runs.c.ended_at.is_(None))
        return [stored_runs.RunSummary.model_validate(row._asdict()) for row in db.execute(query)]

    def namespaces_in(self, manifest: Manifest) -> set[str]:
        """Return the namespaces of memory that a squad names by this customer's values, and by all of them.

        One that fewer of the values name is a larger customer's, such as the company of an erased user.
        """
        source = manifest.context if self.has(manifest.context) else self.values
        own = {name: source[name] for name in self.values}
        fewer = [{name: value for name, value in own.items() if name != without} for without in own]
        return {
            name
            for given in _namespaces_of(manifest.squad)
            if (name := _named(given, own)) and all(_named(given, less) != name for less in fewer)
        }

    def namespaces_of_others(self, db: Connection, manifests: list[Manifest]) -> set[str]:
        """Return the namespaces that any of these squads name outright, or that others' like values name."""
        texts = [indexed_text(value) for value in self.values.values()]
        alike = select(run_context.c.run_id).where(run_context.c.value.in_(texts))
        own = select(runs.c.run_id).where(*stored_runs.with_context(self.values))
        others = _latest_manifests(db, runs.c.run_id.in_(alike), runs.c.run_id.not_in(own))
        named = [_named(given, {}) for manifest in manifests for given in _namespaces_of(manifest.squad)]
        named += [_named(given, other.context) for other in others for given in _namespaces_of(other.squad)]
        return set(filter(None, named))


def is_stored(db: Connection, name: str, text: str) -> bool:
    """Tell whether any run has a value under a name as limits read it, where dots lead into nested values."""
    key = name.removeprefix(PREFIX)
    if (is_indexed := _is_indexed(db, key, text)) or "." not in key:
        return is_indexed
    outer = run_context.c.name == key.partition(".")[0]
    one_of_each = select(func.min(run_context.c.run_id)).where(outer).group_by(run_context.c.value)
    contexts = db.scalars(select(runs.c.context).where(runs.c.run_id.in_(one_of_each))).all()
    return any(text_at(context, key) == text for context in contexts)


def _is_indexed(db: Connection, key: str, value: Any) -> bool:
    same = (run_context.c.name == key, run_context.c.value == indexed_text(value))
    return db.scalar(select(run_context.c.run_id).where(*same).limit(1)) is not None


def known_squads(db: Connection) -> list[Manifest]:
    """Return the manifest of each squad's latest run, whoever's that was."""
    return _latest_manifests(db)


def _latest_manifests(db: Connection, *conditions: Any) -> list[Manifest]:
    latest = select(runs.c.squad, func.max(runs.c.created_at).label("at")).where(*conditions)
    newest = latest.group_by(runs.c.squad).subquery()
    is_newest = (runs.c.squad == newest.c.squad) & (runs.c.created_at == newest.c.at)
    found = db.scalars(select(runs.c.run_id).join(newest, is_newest).where(*conditions)).all()
    return [manifest for run_id in found if (manifest := stored_runs.manifest(db, run_id))]


def shared_notebooks(squad: dict[str, Any]) -> set[str]:
    """Return the namespaces to which a squad's agents write notes whatever the run's context is."""
    agents = [agent for agent in squad.get("agents", {}).values() if agent.get("remember")]
    written = [_listed(a["memory"])[0] if a["remember"] is True else a["remember"] for a in agents]
    return {name for given in written if (name := _named(given, {}))}


def writes_to_memory(squad: dict[str, Any]) -> bool:
    """Tell whether a squad's runs can leave anything in memory."""
    return bool(squad.get("archive")) or any(a.get("remember") for a in squad.get("agents", {}).values())


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def _namespaces_of(squad: dict[str, Any]) -> Iterator[Any]:
    yield from _listed(squad.get("archive"))
    for agent in squad.get("agents", {}).values():
        yield from _listed(agent.get("memory"))


def _named(given: Any, context: Mapping[str, Any]) -> str | None:
    with suppress(BrokenReferenceError, ValueError):
        value = evaluate(given["from"], {"context": dict(context)}) if is_reference(given) else given
        return one_spelling(namespace_from(value, "")).strip()
    return None
