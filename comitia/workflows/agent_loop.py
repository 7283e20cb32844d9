"""The agent loop: ask the model, answer its tool calls, and mend or refuse a bad reply."""

from collections.abc import Sequence
from typing import NoReturn

from pydantic import Field

from comitia.protocol.calls import MODEL_ATTEMPTS, ModelCall, Part, Reply, Setup
from comitia.protocol.failures import Fault
from comitia.protocol.payload import Payload, digest
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.squad.limits import MAX_OUTPUT_TOKENS
from comitia.squad.models import Price
from comitia.workflows.agent_tools import Offer, ToolHistory, answer_calls
from comitia.workflows.budget import USEFUL_TOKENS
from comitia.workflows.memory import memory_offers, recalled_parts
from comitia.workflows.model_call import Meter, get_reply
from comitia.workflows.model_choice import choose_model, fallback_model
from comitia.workflows.prompting import opening_parts, parts_bound, setup_bound, text
from comitia.workflows.step import Step
from comitia.workflows.stops import OverOwnBudgetError, StepFailedError

DEFAULT_MAX_TOKENS = 8192
_LONGER = 4
_REPAIRS = 2
_PAUSES = 10
_FREE = Price(input=0, output=0, web_search=0)


class Thread(Payload):
    """Where a conversation stands.

    Attributes:
        head: Its last message in the store. Without one it starts afresh.
        parts: The next user turn.
        reply: A reply whose tool calls are being answered.
        failed_calls: The calls since the last good reply. If the step fails, a resume makes them again.
        floor: The least that the budget may shorten the next reply to.
    """

    model: str
    fallback: str | None = None
    head: str | None = None
    context_tokens: int = 0
    parts: list[Part] = Field(default_factory=list)
    reply: Reply | None = None
    last_words: Value = Value()
    turns: int = 0
    max_tokens: int = DEFAULT_MAX_TOKENS
    floor: int = USEFUL_TOKENS
    nudged: bool = False
    repairs: int = 0
    pauses: int = 0
    failed_calls: list[str] = Field(default_factory=list)
    tools: ToolHistory = Field(default_factory=ToolHistory)
    meter: Meter = Field(default_factory=Meter)
    outcome: Outcome | None = None


class AgentLoop:
    """Runs one agent for one step.

    Args:
        offers: Tools that the pattern adds.
        guidance: What the pattern adds to the instructions.
        prompt: For an agent that is Comitia's own, and so is not in the manifest.
    """

    def __init__(
        self,
        step: Step,
        agent: Agent,
        *,
        offers: Sequence[Offer] = (),
        guidance: str = "",
        prompt: Value | None = None,
    ) -> None:
        manifest, role = step.run.manifest, step.brief.role
        self.step = step
        self.agent = agent
        self.offers = [*offers, *memory_offers(step, agent)]
        self.shape = f"agent:{agent.name}" if agent.output is not None and prompt is None else None
        self.setup = Setup(
            prompt=prompt or manifest.prompts[agent.name],
            guidance="\n\n".join(words for words in (guidance, role and role.guidance) if words),
            tools=[offer.definition for offer in self.offers],
            rehearsed_tools=[
                o.definition["name"] for o in self.offers if o.is_rehearsed and manifest.rehearse
            ],
            shape=role.shape if role and not self.shape else None,
        )

    async def start(self, opening: Sequence[Part] | None = None) -> Thread:
        """Return the step's conversation. A new one begins with `opening`, or else with the brief."""

        async def open_thread() -> Thread:
            recalled = await recalled_parts(self.step, self.agent)
            model = await choose_model(self.step, self.agent)
            self.step.note(model=model)
            max_tokens = self.agent.max_tokens or DEFAULT_MAX_TOKENS
            parts = [*(opening or opening_parts(self.step, self.agent)), *recalled]
            return Thread(model=model, parts=parts, max_tokens=max_tokens)

        return await self.step.once("thread", Thread, open_thread)

    async def finish(self, opening: Sequence[Part] | None = None) -> Outcome:
        """Take turns until the agent has answered or meets a limit."""
        thread = await self.start(opening)
        while thread.outcome is None:
            if thread.turns >= self.agent.max_turns:
                thread.outcome = Outcome.stopped("max_turns", thread.last_words)
            elif thread.reply:
                await self._answer_tools(thread, thread.reply)
            else:
                try:
                    self._judge(thread, await self._ask(thread))
                except OverOwnBudgetError:
                    thread.outcome = Outcome.stopped("budget_exceeded", thread.last_words)
        return thread.outcome

    async def _ask(self, thread: Thread) -> Reply:
        run, agent = self.step.run, self.agent
        while True:
            call = self._call(thread)
            try:
                reply = await get_reply(run, call, thread.meter, agent.budget, thread.floor)
            except StepFailedError as error:
                fallback = fallback_model(self.step, agent)
                if error.kind != Fault.MODEL_UNAVAILABLE or thread.fallback or not fallback:
                    raise
                thread.fallback, thread.meter.estimate = fallback, None
                self.step.note(model=fallback, fell_back_from=thread.model)
            else:
                thread.turns += 1
                thread.failed_calls.append(call.id)
                return reply

    def _call(self, thread: Thread) -> ModelCall:
        run, agent, path = self.step.run, self.agent, self.step.path
        has_tools = bool(self.offers or agent.tools or agent.web_search or self.shape or self.setup.shape)
        start = thread.head or self.setup.model_dump(mode="json", exclude_defaults=True)
        turn = [
            [p.value.fingerprint, p.label, p.source, p.answers, p.file and p.file.sha256]
            for p in thread.parts
        ]
        # Neither a fallback nor a shortened max_tokens is in the id: their replies serve a resume as well.
        asked = [start, turn, thread.model, agent.effort, agent.web_search, agent.max_tokens, thread.turns]
        model = thread.fallback or thread.model
        earlier = thread.context_tokens if thread.head else setup_bound(self.setup, has_tools)
        return ModelCall(
            id=digest(run.ref.lineage, path, run.journal.own_salt(path), asked),
            path=path,
            agent=agent.name,
            model=model,
            price=_FREE if run.manifest.rehearse else run.manifest.prices.get(model),
            head=thread.head,
            setup=None if thread.head else self.setup,
            parts=thread.parts,
            max_tokens=thread.max_tokens,
            input_bound=earlier + parts_bound(thread.parts),
            effort=agent.effort,
            web_search=agent.web_search,
            cache=agent.cache,
            attempt_limit=MODEL_ATTEMPTS * (2 if thread.fallback else 1),
            rehearse=run.manifest.rehearse,
            batch=self.step.brief.batch and not run.manifest.rehearse,
        )

    def _judge(self, thread: Thread, reply: Reply) -> None:
        """Act on a reply. A bad one leaves the thread where it was, to be asked again."""
        if reply.stop_reason == "refusal":
            self._fail(thread, Fault.REFUSAL, "The model refused. Reword the task or the instructions.")
        elif reply.stop_reason == "model_context_window_exceeded":
            self._fail(
                thread, Fault.CONTEXT_EXCEEDED, "The conversation outgrew the model. Lower compact_at."
            )
        elif reply.stop_reason == "max_tokens":
            self._allow_longer(thread, reply)
        elif reply.stop_reason == "schema_enforcement_failed":
            self._count_repair(thread, "the API could not enforce the schema")
        elif reply.stop_reason == "pause_turn":
            thread.pauses += 1
            if thread.pauses > _PAUSES:
                self._fail(
                    thread, Fault.MODEL_UNAVAILABLE, f"The model paused {_PAUSES} times without finishing."
                )
            self._advance(thread, reply, [])
        elif reply.tool_uses:
            self._advance(thread, reply, [])
            thread.reply, thread.failed_calls = reply, []
            thread.nudged, thread.repairs, thread.pauses = False, 0, 0
            if not (reply.output.is_null or self.shape or self.setup.shape):
                thread.last_words = reply.output
        elif reply.invalid:
            self._count_repair(thread, reply.invalid)
            repair = (
                f"That does not fit the schema: {reply.invalid}\nReply again with only the corrected JSON."
            )
            self._advance(thread, reply, [text(repair)])
        elif reply.output.is_null:
            if thread.nudged:
                self._fail(
                    thread, Fault.EMPTY_REPLY, "The model's reply was empty twice. Check its instructions."
                )
            thread.nudged = True
            thread.parts = [*thread.parts, text("Your last reply was empty. Give your answer now.")]
        else:
            self._advance(thread, reply, [])
            thread.outcome = Outcome(output=reply.output.model_copy(update={"shape": self.shape}))

    def _advance(self, thread: Thread, reply: Reply, parts: list[Part]) -> None:
        thread.head, thread.context_tokens, thread.parts = reply.head, reply.context_tokens, parts
        thread.floor = USEFUL_TOKENS

    def _allow_longer(self, thread: Thread, reply: Reply) -> None:
        if reply.max_tokens < thread.max_tokens:
            # The budget had shortened it. Another try is worth paying for only with clearly more room.
            thread.floor = min(2 * reply.max_tokens, thread.max_tokens)
        elif self.agent.max_tokens is None and thread.max_tokens == DEFAULT_MAX_TOKENS:
            thread.floor, thread.max_tokens = 2 * DEFAULT_MAX_TOKENS, _LONGER * DEFAULT_MAX_TOKENS
        else:
            remedy = f"Raise the agent's max_tokens, up to {MAX_OUTPUT_TOKENS:,}."
            self._fail(thread, Fault.TRUNCATED, f"The reply was cut at {reply.max_tokens:,} tokens. {remedy}")

    def _count_repair(self, thread: Thread, problem: str) -> None:
        thread.repairs += 1
        if thread.repairs > _REPAIRS:
            message = f"The output was still invalid after {_REPAIRS} repairs: {problem}"
            self._fail(thread, Fault.INVALID_OUTPUT, message)

    def _fail(self, thread: Thread, kind: Fault, message: str) -> NoReturn:
        self.step.run.outbox.others.discarded += thread.failed_calls
        raise StepFailedError(kind, message)

    async def _answer_tools(self, thread: Thread, reply: Reply) -> None:
        uses = reply.tool_uses
        thread.parts = await answer_calls(
            self.step, self.agent, uses, thread.turns, self.offers, thread.tools
        )
        thread.reply = None
        final = {offer.definition["name"] for offer in self.offers if offer.ends_turn}
        if any(use.name in final and not part.is_error for use, part in zip(uses, thread.parts, strict=True)):
            thread.outcome = Outcome(output=thread.last_words)
        elif thread.tools.is_looping:
            thread.outcome = Outcome.stopped("loop_detected", thread.last_words)
