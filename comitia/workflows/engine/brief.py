"""What a node is given to work on."""

from dataclasses import dataclass, field
from typing import Any

from comitia.protocol.calls import Part
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import digest
from comitia.protocol.values import Value


@dataclass(frozen=True)
class Role:
    """The shape that a pattern needs from a child, and what to tell an agent about it."""

    name: str
    shape: Shape
    guidance: str


@dataclass(frozen=True)
class Brief:
    """A task and an input, with what the patterns above add.

    Attributes:
        source: Where the input came from, for attribution.
        material: Shown to agents before the input, such as the source that a draft is reviewed against.
        notes: Shown after it, such as an earlier draft and the comments on it.
        steps: Outputs by id, for references.
        shows_files: Whether agents see the run's files unless they say otherwise.
        repeats: The same agent will get this task, material and input again, so they are worth caching.
        fans_out: How many siblings are starting on the same input at once.
        rejections: How many earlier attempts at this work were rejected.
        is_intermediate: The output steers the run, and is never its best result.
        revisable: A pipeline above can redo an earlier stage for a gate here.
        unverified: The input comes from a review that ran out of rounds.
        item: The numbers of the items that this work is for, one for each `each` above.
        approved_under: The approvers, and how many were required, of each approval that led here.
    """

    task: Value
    input: Value = field(default_factory=Value)
    source: str | None = None
    material: tuple[Part, ...] = ()
    notes: tuple[Part, ...] = ()
    steps: dict[str, Value] = field(default_factory=dict)
    role: Role | None = None
    shows_files: bool = True
    repeats: bool = False
    fans_out: int = 0
    rejections: int = 0
    is_intermediate: bool = False
    revisable: bool = False
    unverified: bool = False
    batch: bool = False
    item: tuple[int, ...] = ()
    approved_under: tuple[tuple[tuple[str, ...], int], ...] = ()

    def alone_with(self, task: Value) -> dict[str, Any]:
        """Return the changes that leave a child nothing but a task written for it."""
        fresh = Brief(
            task, shows_files=False, is_intermediate=self.is_intermediate, batch=self.batch, item=self.item
        )
        return vars(fresh) | {"approved_under": self.approved_under}

    @property
    def fingerprint(self) -> str:
        """A hash of all that can change an outcome."""
        parts = [[part.label, part.source, part.value.fingerprint] for part in (*self.material, *self.notes)]
        steps = {name: value.fingerprint for name, value in self.steps.items()}
        role = self.role and [self.role.guidance, self.role.shape.json_schema]
        return digest(self.task.fingerprint, self.input.fingerprint, parts, steps, role, self.shows_files)
