"""What the commands that judge and compare runs share."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from comitia.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from comitia.squad.assessment import Judging
    from comitia.squad.code import Code
    from comitia.starter import Client

RubricFile = Annotated[
    Path | None,
    typer.Option("--rubric", metavar="FILE", help="In place of the squad's, or the default.", readable=False),
]
JudgeModel = Annotated[
    str | None, typer.Option("--judge", metavar="MODEL", help="The judge's tier or model id.")
]
Elsewhere = Annotated[
    str | None, typer.Option("--task-queue", metavar="NAME", help="Use its workers, not one in this process.")
]


def judging_from(own: "Judging", rubric: Path | None, judge: str | None) -> "tuple[Judging, Code]":
    """Apply `--rubric` and `--judge`, and load the code beside a rubric that has checks."""
    from comitia.quality.rubrics import load_rubric
    from comitia.squad.assessment import Judging
    from comitia.squad.code import Code
    from comitia.squad.loading.tools_file import load_code
    from comitia.squad.models import TIERS

    fields, code = dict(own), Code()
    if rubric:
        fields["rubric"] = loaded = load_rubric(rubric)
        code = load_code(rubric.parent) if loaded.checks else code
    if judge is not None:
        fields |= {"tier": judge, "model": None} if judge in TIERS else {"model": judge}
    return Judging(**fields), code


@asynccontextmanager
async def served(
    client: "Client", codes: "Sequence[Code]", elsewhere: str | None, *, needs_model: bool = True
) -> AsyncIterator[None]:
    """Serve the client's task queue from this process, unless workers `elsewhere` do."""
    from comitia.squad.base import SquadError
    from comitia.squad.code import Code
    from comitia.starter.needs import require_key
    from comitia.worker.on_demand import is_polled, tools_of, worker_on

    if elsewhere:
        if not await is_polled(client, elsewhere, patient=True):
            raise UnavailableError(f"No worker serves '{elsewhere}'. Start one, or leave out --task-queue.")
        yield
        return
    if needs_model:
        require_key("name with --task-queue a worker that has one")
    tools = tools_of(codes)
    try:
        Code.of(tools)
    except SquadError as error:
        raise InputError(f"{error} Or keep the files in one folder, where they share a tools.py.") from None
    async with worker_on(client, client.task_queue, (), tools=tools):
        yield
