"""Options that several commands share, and the readers of their values."""

import getpass
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.squad.budget import Budget
    from comitia.squad.squad import Squad

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run id, its start or its end, or a workflow id.")]
SquadFile = Annotated[Path, typer.Argument(metavar="FILE", help="A squad file.", readable=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Context = Annotated[
    list[str] | None,
    typer.Option(
        "--context", metavar="KEY=VALUE", help="A trusted value as text; KEY:=JSON for other types."
    ),
]
Caps = Annotated[
    str | None, typer.Option("--budget", metavar="CAPS", help="Such as usd=2,calls=10,on_exceeded=ask.")
]
Input = Annotated[
    Path | None,
    typer.Option(
        "--input", metavar="FILE", help="The first step's input: JSON, JSON Lines or CSV.", readable=False
    ),
]
Files = Annotated[
    list[Path] | None,
    typer.Option("--file", metavar="PATH", help="A file for agents or tools to read.", readable=False),
]
Model = Annotated[str | None, typer.Option("--model", metavar="ID", help="One model for every agent.")]
Price = Annotated[
    str | None,
    typer.Option("--price", metavar="INPUT,OUTPUT", help="Dollars per million tokens of --model."),
]
Rehearse = Annotated[
    bool, typer.Option("--rehearse", help="Use placeholder replies: no key, no cost, and no tool runs.")
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Write the output and the saved files here.")
]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides; by default, your login.")]
Priority = Annotated[
    int | None,
    typer.Option("--priority", min=1, max=5, help="When workers are busy, 1 goes first; by default 3."),
]
FairBy = Annotated[
    str | None,
    typer.Option("--fair-by", metavar="context.KEY", help="Runs take turns by this value of theirs."),
]
TaskQueue = Annotated[str, typer.Option("--task-queue", metavar="NAME", help="Temporal's task queue.")]


def parse_context(pairs: Iterable[str] | None, option: str = "--context") -> dict[str, Any]:
    """Read `--context` options. A value stays text, so that `id=007` keeps its zeros, unless `:=` is used."""
    from comitia.protocol.payload import from_json

    context: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        name = key.removesuffix(":").strip()
        if not equals or not name:
            raise InputError(f"{option} takes KEY=VALUE, as in {option} customer=42, not '{pair}'.")
        if name in context:
            raise InputError(f"{option} gives '{name}' twice. Keep one.")
        try:
            context[name] = from_json(value) if key.endswith(":") else value
        except ValueError:
            raise InputError(f"{option} {key}= takes JSON, not '{value}'. For text, use {name}=.") from None
    return context


def read_outputs(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Read `--set` options. A file of data is read as `--input` reads it, and any other as text."""
    from comitia.formats import decode_text, read_input

    outputs: dict[str, Any] = {}
    for pair in pairs or ():
        step, _, name = pair.partition("=")
        if not (step and name):
            raise InputError(f"--set takes STEP=FILE, as in --set writer=draft.md, not '{pair}'.")
        if step in outputs:
            raise InputError(f"--set gives '{step}' twice. Keep one.")
        path = Path(name).expanduser()
        try:
            is_data = path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
            outputs[step] = read_input(path) if is_data else _as_typed(decode_text(name, path.read_bytes()))
        except OSError as error:
            raise InputError(f"Cannot read {name}: {error.strerror}. --set takes a file's path.") from None
    return outputs


def _as_typed(text: str) -> str:
    """Undo what an editor adds. With it, a file that holds a step's own output would count as a change."""
    return re.sub(r"\r\n?", "\n", text).removesuffix("\n")


def parse_budget(caps: str | None, option: str = "--budget") -> "Budget | None":
    """Read caps such as `usd=2,calls=10`."""
    if caps is None:
        return None
    from comitia.squad.base import SquadError
    from comitia.squad.budget import Budget

    fields: dict[str, Any] = {}
    for part in caps.split(","):
        name, equals, value = (word.strip() for word in part.partition("="))
        if not equals or not value or name in fields:
            raise InputError(
                f"{option} takes each cap once, as in usd=2.50,calls=10,tokens=50000, not '{caps}'."
            )
        fields[name] = _number(value)
    try:
        return Budget(**fields)
    except SquadError as error:
        first = error.problems[0]
        raise InputError(f"{option} {first.location[-1]}: {first.message}") from None


def _number(word: str) -> float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word.removeprefix("$"))
    return word


def priced(squad: "Squad", model: str | None, price: str | None) -> "Squad":
    """Return the squad with `--price` as its price for `--model`."""
    if price is None:
        return squad
    from comitia.squad.models import Price

    if not model:
        raise InputError("--price is the price of --model. Name the model too.")
    if len(price) > 100 or not (rates := re.fullmatch(r"\s*(\d*\.\d+|\d+)\s*,\s*(\d*\.\d+|\d+)\s*", price)):
        raise InputError(f"--price takes dollars per million tokens, as in --price 0.5,2, not '{price}'.")
    rate = Price(input=float(rates[1]), output=float(rates[2]))
    return squad.model_copy(update={"prices": {**squad.prices, model: rate}})


def decider(by: str | None) -> str:
    """Return `--by`, or else the user's login."""
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise InputError("This user has no login name. Say who decides with --by NAME.") from None
