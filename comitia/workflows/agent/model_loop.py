"""The loop of an agent: ask the model, answer its tool calls, and mend or refuse a bad reply."""

from collections.abc import Sequence
from typing import NoReturn

from temporalio import workflow

from comitia.protocol.calls import MODEL_ATTEMPTS, ModelCall, ModelReply, Part, Setup, ToolUse
from comitia.protocol.failures import Fault
from comitia.protocol.guards import BLOCKED, GUARD_FAILED
from comitia.protocol.records import Outcome
from comitia.protocol.rejections import is_too_long, refused_feature
from comitia.protocol.values import Value
from comitia.squad.agent import Agent
from comitia.squad.limits import MAX_OUTPUT_TOKENS
from comitia.squad.models import Price
from comitia.workflows.agent.conversation import DEFAULT_MAX_TOKENS, MAX_TOKENS_BY_EFFORT, Thread
from comitia.workflows.agent.guarded_turn import guarded_turn
from comitia.workflows.agent.model_call import UsageMeter, get_reply
from comitia.workflows.agent.model_choice import choose_model, fallback_model
from comitia.workflows.agent.outages import longest_wait
from comitia.workflows.agent.prompting import opening_parts, parts_guess, setup_guess, shares_input, text
from comitia.workflows.agent.shown_files import admit_files, count_files
from comitia.workflows.agent.tool_turn import PatternTool, answer_calls
from comitia.workflows.engine.budget import USEFUL_TOKENS
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import OverOwnBudgetError, StepFailedError
from comitia.workflows.people.steering import mark_read

_LONGER = 4
_REPAIRS = 2
_PAUSES = 10
_TOO_LONG = "model_context_window_exceeded"
_REHEARSED = {"rehearse": True, "batch": False, "guards": [], "price": Price(input=0, output=0, web_search=0)}


class ModelLoop:
    """Takes one step's turns with a model. Comitia's own agents need no more; `AgentLoop` adds the rest.

    Args:
        offers: Tools that the pattern adds.
        guidance: What the pattern adds to the instructions.
        prompt: For an agent that is Comitia's own, and so is not in the manifest.
        opening: How the conversation starts, in place of the brief. Compaction keeps it word for word.
        meter: That of another step, whose own budget this one spends.
        is_optional: The run can do without this step, so a limit across runs ends only the step.
    """

    # Comitia's own agents, such as a summariser, are not steered.
    takes_notes = False

    def __init__(
        self,
        step: StepContext,
        agent: Agent,
        *,
        offers: Sequence[PatternTool] = (),
        guidance: str = "",
        prompt: Value | None = None,
        opening: Sequence[Part] | None = None,
        meter: UsageMeter | None = None,
        is_optional: bool = False,
    ) -> None:
        manifest, role = step.manifest, step.brief.role
        self.step = step
        self.agent = agent
        self._opening = opening or opening_parts(step, agent)
        self._meter, self._is_optional = meter, is_optional
        self.offers = list(offers)
        self.shape = f"agent:{agent.name}" if agent.output is not None and prompt is None else None
        self.setup = Setup(
            prompt=prompt or manifest.prompts[agent.name],
            guidance="\n\n".join(words for words in (guidance, role and role.guidance) if words),
            tools=[offer.definition for offer in self.offers],
            rehearsed_tools=step.mode.real_or(
                [], in_rehearsal=[o.definition["name"] for o in self.offers if o.is_rehearsed]
            ),
            shape=role.shape if role and not self.shape else None,
            shares_input=not (prompt or guidance or opening) and shares_input(step, agent),
        )

    def speak_freely(self) -> None:
        """Have the agent reply in text, whatever its output. Call this before its first turn."""
        self.shape, self.setup.speaks_freely = None, True

    async def new_thread(self) -> Thread:
        """Choose a model, and lay out the first turn."""
        model = await choose_model(self.step, self.agent)
        self.step.note(model=model)
        max_tokens = self.agent.max_tokens or DEFAULT_MAX_TOKENS
        by_effort = MAX_TOKENS_BY_EFFORT.get(self.agent.effort)
        if by_effort and not self.agent.max_tokens and workflow.patched("max-tokens-by-effort"):
            max_tokens = by_effort
        return Thread(model=model, parts=list(self._opening), max_tokens=max_tokens)

    async def finish(self) -> Outcome:
        """Take turns until the agent has answered or meets a limit."""
        thread = await self.step.once("thread", Thread, self.new_thread)
        while thread.outcome is None:
            try:
                await self._go_on(thread)
            except OverOwnBudgetError:
                thread.outcome = Outcome.stopped("budget_exceeded", thread.last_words)
        return thread.outcome

    async def _go_on(self, thread: Thread) -> None:
        has_turns = thread.turns < self.agent.max_turns
        # Tools are not run for an agent that could never read their results, unless it is signing off.
        if thread.reply and (has_turns or any(map(self._ends_turn, thread.reply.tool_uses))):
            await self._answer_tools(thread, thread.reply)
        elif not has_turns:
            thread.outcome = Outcome.stopped("max_turns", thread.last_words)
        else:
            await self._take_turn(thread)

    async def _take_turn(self, thread: Thread) -> None:
        admit_files(self.step, thread)
        passed = await guarded_turn(self.step, self.agent, thread)
        if passed.blocked:
            thread.outcome = Outcome.stopped("blocked", Value(data=passed.blocked))
        else:
            parts = [passed.changed.get(index, part) for index, part in enumerate(thread.parts)]
            self._judge(thread, await self._ask(thread, parts))

    def _ends_turn(self, use: ToolUse) -> bool:
        return any(offer.ends_turn and offer.definition["name"] == use.name for offer in self.offers)

    async def _ask(self, thread: Thread, parts: list[Part]) -> ModelReply:
        run, agent = self.step.run, self.agent
        while True:
            call = self._call(thread, parts)
            try:
                meter = self._meter or thread.meter
                reply = await get_reply(
                    run, call, meter, agent.budget, thread.floor, is_optional=self._is_optional
                )
            except StepFailedError as error:
                if error.kind == Fault.MODEL_REJECTED and workflow.patched("mend-rejected-request"):
                    if is_too_long(error.message):
                        thread.turns += 1
                        return ModelReply(head="", stop_reason=_TOO_LONG)
                    if (feature := refused_feature(error.message)) and feature not in thread.omits:
                        thread.omits.append(feature)
                        self.step.note(refused_by_api=list(thread.omits))
                        continue
                fallback = fallback_model(self.step, agent)
                if error.kind != Fault.MODEL_UNAVAILABLE or thread.fallback or not fallback:
                    raise
                thread.fallback, thread.meter.estimate = fallback, None
                self.step.note(model=fallback, fell_back_from=thread.model)
            else:
                thread.turns += 1
                thread.failed_calls.append(call.id)
                return reply

    def _call(self, thread: Thread, parts: list[Part]) -> ModelCall:
        run, agent, path = self.step.run, self.agent, self.step.path
        start = thread.head or self.setup.model_dump(mode="json", exclude_defaults=True)
        turn = [
            [p.value.fingerprint, p.label, p.source, p.answers, p.file and p.file.sha256]
            for p in parts
            if not p.is_aside
        ]
        # Neither a fallback nor a shortened max_tokens is in the id: their replies serve a resume as well.
        asked = [start, turn, thread.model, agent.effort, agent.web_search, agent.max_tokens, thread.turns]
        model = thread.fallback or thread.model
        if thread.head:
            earlier = thread.counted.tokens if thread.counted else thread.context_tokens
        else:
            shape = run.manifest.shapes[self.shape] if self.shape else self.setup.shape
            earlier = setup_guess(self.setup, agent, shape)
        call = ModelCall(
            id=self.step.key([*asked, *agent.request_options.items()]),
            path=path,
            agent=agent.name,
            model=model,
            price=run.manifest.prices.get(model),
            head=thread.head,
            setup=None if thread.head else self.setup,
            parts=parts,
            max_tokens=thread.max_tokens,
            input_bound=earlier + parts_guess(parts),
            counted=thread.counted,
            effort=agent.effort,
            web_search=agent.web_search,
            cache=agent.cache,
            options=agent.request_options,
            attempt_limit=MODEL_ATTEMPTS * (2 if thread.fallback else 1),
            batch=self.step.brief.batch,
            sources=thread.sources,
            omits=thread.omits,
            heard=thread.heard if self.takes_notes else None,
            guards=run.manifest.guards.at("output", "tool_call", own=agent.guards),
            rereads=bool(agent.web_search) and workflow.patched("searches-reread"),
            outage_wait=longest_wait(run, has_fallback=fallback_model(self.step, agent) not in (None, model)),
        )
        return call.model_copy(update=self.step.mode.real_or({}, in_rehearsal=_REHEARSED))

    def _judge(self, thread: Thread, reply: ModelReply) -> None:
        """Act on a reply. A bad one leaves the thread where it was, to be asked again."""
        if reply.stop_reason == GUARD_FAILED:
            # The reply is not discarded, so that a resume with a mended guard need not pay for it again.
            raise StepFailedError(Fault.GUARD_FAILED, reply.output.data)
        if reply.stop_reason == BLOCKED:
            self._advance(thread, reply, [])
            thread.outcome = Outcome.stopped("blocked", reply.output)
        elif reply.stop_reason == "refusal":
            self._get_past_refusal(thread, reply)
        elif reply.stop_reason == _TOO_LONG:
            if not thread.can_be_compacted:
                message = "The task and its input are too long for the model. Shorten them, or use summarize."
                self._fail(thread, Fault.CONTEXT_EXCEEDED, message)
            thread.is_overflowing = True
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
                thread.last_words = reply.output.citing(reply.sources)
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
            output = reply.output.citing(reply.sources)
            thread.outcome = Outcome(output=output.model_copy(update={"shape": self.shape}))

    def _get_past_refusal(self, thread: Thread, reply: ModelReply) -> None:
        """Turn to the fallback if there is one, because models differ in what they refuse."""
        fallback = None if thread.fallback else fallback_model(self.step, self.agent)
        may_ask = fallback not in (None, thread.model) and thread.turns < self.agent.max_turns
        if not (may_ask and workflow.patched("fall-back-on-refusal")):
            why = f" ({reply.refusal})" if reply.refusal else ""
            self._fail(thread, Fault.REFUSAL, f"The model refused{why}. Reword the task or the instructions.")
        thread.fallback = fallback
        self.step.note(
            model=fallback, fell_back_from=thread.model, refusal=reply.refusal or "No reason given."
        )

    def _advance(self, thread: Thread, reply: ModelReply, parts: list[Part]) -> None:
        count_files(thread)
        if reply.heard > thread.heard:
            thread.heard = reply.heard
            mark_read(self.step.run, self.step.path, self.agent.name, reply.heard)
            self.step.note(last_note=reply.heard)
        thread.head, thread.context_tokens, thread.parts = reply.head, reply.context_tokens, parts
        thread.floor, thread.counted, thread.sources = USEFUL_TOKENS, reply.counted, reply.sources
        if thread.is_just_compacted:
            thread.is_just_compacted, thread.compacted_tokens = False, reply.context_tokens

    def _allow_longer(self, thread: Thread, reply: ModelReply) -> None:
        if reply.max_tokens < thread.max_tokens:
            # The budget had shortened it. Another try is worth paying for only with clearly more room.
            thread.floor = min(2 * reply.max_tokens, thread.max_tokens)
        elif self.agent.max_tokens is None and thread.max_tokens in (
            DEFAULT_MAX_TOKENS,
            *MAX_TOKENS_BY_EFFORT.values(),
        ):
            thread.floor = 2 * thread.max_tokens
            thread.max_tokens = min(_LONGER * thread.max_tokens, MAX_OUTPUT_TOKENS)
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

    async def _answer_tools(self, thread: Thread, reply: ModelReply) -> None:
        uses = reply.tool_uses
        thread.parts = await answer_calls(
            self.step, self.agent, uses, thread.turns, self.offers, thread.tools
        )
        thread.reply = None
        if any(
            self._ends_turn(use) and not part.is_error for use, part in zip(uses, thread.parts, strict=False)
        ):
            thread.outcome = Outcome(output=thread.last_words)
        elif thread.tools.is_looping:
            thread.outcome = Outcome.stopped("loop_detected", thread.last_words)
