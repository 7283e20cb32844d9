"""The tools of one life. Each writes down what it was given, and then may raise, hang or die."""

import asyncio
import threading
from collections import Counter
from typing import Any

from pydantic import SecretStr

from comitia import File, ToolContext, ToolError, tool
from tests.samples import image
from tests.scenarios import flows
from tests.scenarios.log import Act, run_key
from tests.scenarios.toolbox import TOOLS
from tests.scenarios.trees import SHORT_WAIT

_LONGEST_HANG_SECONDS = 30


class Tools:
    """Holds what the tools share.

    Attributes:
        tree: As the latest start has it.
        wants_restart: A tool has acted, and waits for its worker to be stopped under it.
    """

    def __init__(self, tree, log, secret=""):
        self.tree, self.log, self._secret = tree, log, secret
        self.wants_restart = False
        self._calls = Counter()
        self._hung = []
        self._hangs = any(node.traits.get("misconduct") in _HANGS for node in tree.walk())

    def release(self):
        """Let the hung threads return, and tell whether there were any."""
        hung, self._hung = self._hung, []
        for event in hung:
            event.set()
        return bool(hung)

    def declared(self):
        """Return the tree's flows and its tools, declared in each of the ways that users declare them."""

        def post(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return self._act("post", ctx, answer, place=place, what=what)

        async def ping(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return await self._act_on_loop("ping", ctx, answer, place=place, what=what)

        def look(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return self._illustrated(place, self._act("look", ctx, answer, place=place, what=what))

        def pay(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return self._illustrated(place, self._act("pay", ctx, answer, place=place, what=what))

        def wire(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return self._act("wire", ctx, answer, place=place, what=what)

        def hurry(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return self._act("hurry", ctx, answer, place=place, what=what)

        async def refill(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return await self._act_on_loop("refill", ctx, answer, place=place, what=what)

        async def transfer(place: str, what: Any, ctx: ToolContext, answer: Any = None):
            return await self._act_on_loop("transfer", ctx, answer, place=place, what=what)

        def rotate(place: str, what: Any, password: SecretStr, ctx: ToolContext, answer: Any = None):
            return self._act(
                "rotate", ctx, answer, place=place, what=what, password=password.get_secret_value()
            )

        def label(place: str, what: Any, tags: set[str], ctx: ToolContext, answer: Any = None):
            return self._act("label", ctx, answer, place=place, what=what, tags=sorted(tags))

        def memo(place: str, what: Any, ctx: ToolContext, note: str = None, answer: Any = None):  # noqa: RUF013
            return self._act("memo", ctx, answer, place=place, what=what, note=note)

        def list_items(place: str) -> list[str]:
            return next(list(n.traits["items"]) for n in self.tree.walk() if n.traits.get("lister") == place)

        named = {
            name for n in self.tree.walk() for name in (n.options.get("name"), *n.options.get("tools", ()))
        }
        functions = (post, ping, look, pay, wire, hurry, refill, transfer, rotate, label, memo)
        declared = [self._declare(function) for function in functions if function.__name__ in named]
        return [*declared, tool(idempotent=True)(list_items), *flows.declared(self.tree)]

    def _declare(self, function):
        name, facts = function.__name__, TOOLS[function.__name__]
        options = {"idempotent": facts.idempotent, "timeout": "1s" if self._hangs else "1m"}
        if facts.gate:
            options |= {"approval": True, "approvers": facts.gate.approvers, "required": facts.gate.required}
        if name == "hurry":
            options["approval_timeout"] = SHORT_WAIT
        return tool(function, **options) if name == "wire" else tool(**options)(function)

    def _illustrated(self, place, result):
        """Give an agent a picture too. A step's output stays as the pattern around it expects."""
        is_agent = "tools" in self.tree.line_to(place)[-1].options
        return [result, File(f"{place}.png", image("png"))] if is_agent else result

    def _begin(self, name, ctx, arguments):
        traits = self.tree.line_to(arguments["place"])[-1].traits
        self._calls[arguments["place"]] += 1
        misconduct = (
            traits.get("misconduct") if self._calls[arguments["place"]] <= traits.get("times", 0) else None
        )
        act = Act(run=run_key(ctx.run_id), tool=name, key=ctx.idempotency_key, arguments=arguments)
        act.misconduct = misconduct
        self.log.append(act)
        self.wants_restart |= misconduct == "dies with its worker"
        if misconduct in _RAISED:
            raise _RAISED[misconduct](f"The bank{self._secret} did not answer.")
        return misconduct in _HANGS

    def _with_secret(self, result):
        return result + self._secret if isinstance(result, str) else result

    def _act(self, name, ctx, answer, **arguments):
        if self._begin(name, ctx, arguments):
            self._hung.append(released := threading.Event())
            released.wait(_LONGEST_HANG_SECONDS)
        return self._with_secret(answer or arguments["what"])

    async def _act_on_loop(self, name, ctx, answer, **arguments):
        if self._begin(name, ctx, arguments):
            await asyncio.sleep(_LONGEST_HANG_SECONDS)
        return self._with_secret(answer or arguments["what"])


_RAISED = {"raises": TimeoutError, "exits": SystemExit, "refuses": ToolError}
_HANGS = ("hangs", "dies with its worker")
