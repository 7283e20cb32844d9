"""Asks the person at the terminal, without blocking the worker that shares the event loop."""

import asyncio
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from comitia.cli import options, output, views
from comitia.errors import InputError
from comitia.formats.text import decode_text
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import from_json
from comitia.protocol.public import Gate, RunState
from comitia.starter import RunHandle

_LINE_BYTES = 65_536
_DECLINE = "/decline"


def is_possible() -> bool:
    """Tell whether there is a person at a terminal."""
    return os.name == "posix" and bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


async def read_line(prompt: str) -> str:
    """Return the next line typed.

    Raises:
        EOFError: The person typed Ctrl-D.
    """
    output.console(stderr=True).print(output.text(prompt, "bold"), end="", soft_wrap=True)
    loop, keyboard, is_typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(keyboard, is_typed.set)
    try:
        await is_typed.wait()
        if not (line := os.read(keyboard, _LINE_BYTES)):
            raise EOFError
    except BaseException:
        output.note()
        raise
    finally:
        loop.remove_reader(keyboard)
    return line.decode(sys.stdin.encoding, "replace").strip()


def as_edit(draft: str, subject: Any) -> Any:
    """Read a replacement for a subject: text for text, and JSON for anything else."""
    if not draft.strip():
        raise InputError("The edit is empty. Give the whole replacement, or reject.")
    if isinstance(subject, str):
        return draft if "\r\n" in subject else draft.replace("\r\n", "\n")
    try:
        edit = from_json(draft)
    except ValueError as error:
        raise InputError(f"The subject is data, so its edit must be JSON: {error}.") from None
    if edit is None:
        raise InputError("The edit is null. Give the whole replacement, or reject.")
    return edit


class GateDialogue:
    """Asks about one gate until a decision applies.

    Attributes:
        is_deciding: A decision is on its way, so the gate's closing is no news.
    """

    def __init__(self, run: RunHandle[Any], state: RunState, gate: Gate, by: str | None) -> None:
        self._run, self._state, self._gate, self._by = run, state, gate, by
        self._draft = output.readable(gate.subject)
        self.is_deciding = False

    async def ask(self) -> Gate | None:
        """Return the gate as decided, or None if it is left for later."""
        import termios

        gate = self._gate
        output.console(stderr=True).print(views.gate_view(gate, boxed=True))
        # What was typed before the question appeared must not answer it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        if gate.kind == "question":
            return await self._ask_question()
        choices = {"a": "approve"}
        choices |= {"e": "edit"} if gate.editable and gate.required == 1 else {}
        choices |= {"v": "revise"} if gate.revisable else {}
        choices |= {"r": "reject", "l": "later"}
        menu = "  ".join(word.replace(key, f"[{key}]", 1) for key, word in choices.items())
        while True:
            try:
                typed = (await read_line(f"{menu} > ")).lower()
                if (choice := choices.get(typed, typed)) == "later":
                    return None
                if choice in choices.values() and (decided := await self._act(choice)):
                    return decided
            except EOFError:
                return None
            except (InputError, RefusedError) as error:
                self.is_deciding = False
                output.note(error, "red")

    async def _ask_question(self) -> Gate | None:
        gate = self._gate
        output.note(f"{_DECLINE} declines to answer, and Ctrl-D leaves it for later.", "dim")
        numbered = {str(number): choice for number, choice in enumerate(gate.choices, 1)}
        while True:
            try:
                typed = await read_line("answer> ")
                if typed == _DECLINE:
                    return await self._act("reject")
                if typed:
                    answer = typed if typed in gate.choices else numbered.get(typed, typed)
                    return await self._run.answer(gate.id, answer, by=await self._sender())
            except EOFError:
                return None
            except (InputError, RefusedError) as error:
                self.is_deciding = False
                output.note(error, "red")

    async def _act(self, choice: str) -> Gate | None:
        gate, fields = self._gate, dict[str, Any]()
        if choice == "edit":
            fields["edit"] = as_edit(await self._edited(), gate.subject)
            if fields["edit"] == gate.subject:
                output.note("Nothing was changed.")
                return None
        elif choice == "revise":
            if not (comment := await read_line("What should change? ")):
                return None
            fields["comment"] = comment
        elif choice == "reject":
            fields["comment"] = await read_line("Why? (optional) ") or None
        elif gate.kind == "budget":
            again = views.more_budget(self._state.budget)
            caps = await read_line(f"Add how much? [{again}] ") or again
            if "=" not in caps and len(names := list(self._state.budget.caps)) == 1:
                caps = f"{names[0]}={caps}"
            fields["budget"] = options.parse_budget(caps, "The budget")
        action: Any = "approve" if choice == "edit" else choice
        return await self._run.decide(action, gate.id, by=await self._sender(), **fields)

    async def _sender(self) -> str:
        """Return the name under which a decision is about to be sent."""
        by, allowed = options.decider(self._by), self._gate.approvers
        if allowed and by not in allowed:
            by = await read_line(f"Who are you? ({', '.join(allowed)}) ")
        self.is_deciding = True
        return by

    async def _edited(self) -> str:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory(prefix="comitia-") as folder:
            path = Path(folder, "edit.md" if isinstance(self._gate.subject, str) else "edit.json")
            path.write_bytes(self._draft.encode())
            try:
                process = await asyncio.create_subprocess_exec(*shlex.split(editor), path, stdout=sys.stderr)
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot start the editor '{editor}': {error}. Set EDITOR.") from None
            try:
                code = await process.wait()
            except asyncio.CancelledError:
                await process.wait()  # It has the terminal, and holds the person's work.
                raise
            if code:
                raise InputError(f"The editor left with code {code}, so nothing was changed.")
            draft = decode_text("The edit", path.read_bytes())
        # Editors end the last line, which is no change of the person's.
        self._draft = draft if self._draft.endswith("\n") else draft.removesuffix("\n").removesuffix("\r")
        return self._draft
