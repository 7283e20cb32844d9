"""Where a step stands in a run: the path that people see, and what its keys are made from."""

from dataclasses import dataclass

from comitia.protocol.data import Slot
from comitia.protocol.payload import digest


@dataclass(frozen=True)
class Listing:
    """Says that a child's position is one in a list, which a resume may find in another order.

    Attributes:
        layout: A hash of the list as this run has it.
        slot: How the lineage knows the child's work, if not by its position.
    """

    layout: str
    slot: Slot | None = None


@dataclass(frozen=True)
class Place:
    """One step's place.

    Attributes:
        path: As it is shown, such as `pipeline/each/3/pay`.
        identity: The path that keys are made from. It differs only below an item that a resume has moved.
        site: The path without its positions in lists. A tool's act is known by its site and its arguments.
        layout: A hash of the lists above. While it stays the same, no act can have moved.
        slots: Those of the items above that a resume has moved or added.
    """

    path: str
    identity: str
    site: str
    layout: str = ""
    slots: tuple[Slot, ...] = ()

    @classmethod
    def root(cls, label: str) -> "Place":
        """Make the place of a run's first step."""
        return cls(label, label, label)

    def below(self, at: str | int | None, label: str, listing: Listing | None) -> "Place":
        """Return the place of a child."""
        # Siblings of one name are a list too: `pay#2` is the second `pay`.
        name, _, number = label.partition("#")
        unnumbered = name + number.lstrip("0123456789")
        slot = listing.slot if listing else None
        return Place(
            path=_joined(self.path, at, label),
            identity=_joined(self.identity, slot.number if slot else at, label),
            site=_joined(self.site, None if listing else at, unnumbered),
            layout=digest(self.layout, listing.layout) if listing else self.layout,
            slots=(*self.slots, slot) if slot else self.slots,
        )


def _joined(*parts: str | int | None) -> str:
    return "/".join(str(part) for part in parts if part is not None)
