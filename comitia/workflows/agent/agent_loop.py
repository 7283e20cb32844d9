"""A squad's agent: the model loop, with memory and the compaction of a long conversation."""

from collections.abc import Sequence

from comitia.protocol.calls import Part
from comitia.protocol.file_limits import FileLoad
from comitia.squad.agent import Agent
from comitia.workflows.agent.asking import asking_offers
from comitia.workflows.agent.compaction import compacted, needs_compaction
from comitia.workflows.agent.conversation import Past, Thread
from comitia.workflows.agent.model_loop import ModelLoop
from comitia.workflows.agent.prompting import text
from comitia.workflows.agent.reading_on import reading_offers
from comitia.workflows.agent.recall import memory_offers, recalled_parts
from comitia.workflows.agent.shown_files import unseen_files
from comitia.workflows.agent.tool_turn import PatternTool
from comitia.workflows.engine.step import StepContext

_CARRY_ON = "Your conversation so far was shortened. Carry on from where it stands, and repeat no action."


class AgentLoop(ModelLoop):
    """Runs one of a squad's agents for one step.

    Args:
        reminders: Repeated word for word after a summary.
        standing: Shown whenever the conversation begins afresh.
    """

    takes_notes = True

    def __init__(
        self,
        step: StepContext,
        agent: Agent,
        *,
        offers: Sequence[PatternTool] = (),
        guidance: str = "",
        opening: Sequence[Part] | None = None,
        reminders: Sequence[Part] = (),
        standing: Sequence[Part] = (),
    ) -> None:
        super().__init__(
            step,
            agent,
            offers=[
                *offers,
                *memory_offers(step, agent),
                *reading_offers(step, agent),
                *asking_offers(step, agent),
            ],
            guidance=guidance,
            opening=opening,
        )
        self._reminders = reminders
        self._standing = standing

    async def new_thread(self) -> Thread:
        """Recall what memory holds on the task, and add it to the first turn."""
        recalled = await recalled_parts(self.step, self.agent)
        thread = await super().new_thread()
        thread.parts, thread.recalled = [*thread.parts, *recalled], recalled
        return thread

    def begin_afresh(self, thread: Thread, past: Past, turn: Sequence[Part]) -> None:
        """Start a new conversation that tells of the past as text, and so holds no stale thinking."""
        reminders = () if past.summary.is_null else self._reminders
        thread.head, thread.context_tokens, thread.counted, thread.past = None, 0, None, past
        thread.files, thread.has_tool_files = FileLoad(), False
        # People's notes are given again word for word, and are not left to a summary.
        thread.heard = 0
        thread.parts = [*self._opening, *thread.recalled, *past.parts, *reminders, *self._standing, *turn]

    async def _take_turn(self, thread: Thread) -> None:
        if needs_compaction(self.step, self.agent, thread):
            await self._compact(thread)
        else:
            await super()._take_turn(thread)

    async def _compact(self, thread: Thread) -> None:
        task = next((part.value for part in self._opening if part.label == "task"), self.step.brief.task)
        past = await compacted(self.step, self.agent, thread, task)
        self.begin_afresh(thread, past, [*unseen_files(thread), text(_CARRY_ON)])
        thread.compactions += 1
        thread.is_just_compacted, thread.is_overflowing = True, False
        self.step.forget("compaction")
        self.step.forget(f"{self.step.path}/compaction")
        self.step.note(compactions=thread.compactions)
