"""Where one agent's conversation stands."""

from pydantic import Field

from comitia.protocol.calls import InputCount, ModelReply, Part
from comitia.protocol.file_limits import FileLoad
from comitia.protocol.payload import Payload
from comitia.protocol.records import Outcome
from comitia.protocol.rejections import Feature
from comitia.protocol.values import Value
from comitia.workflows.agent.model_call import UsageMeter
from comitia.workflows.agent.prompting import text
from comitia.workflows.agent.tool_turn import ToolHistory
from comitia.workflows.engine.budget import USEFUL_TOKENS

DEFAULT_MAX_TOKENS = 8192
# Thinking counts toward `max_tokens`. The two highest are what Anthropic advises.
MAX_TOKENS_BY_EFFORT: dict[str | None, int] = {"high": 16_384, "xhigh": 64_000, "max": 64_000}


class Past(Payload):
    """What came before a conversation began afresh.

    Attributes:
        summary: Of the oldest part.
        story: The rest, as attributed text.
    """

    summary: Value = Value()
    story: Value = Value()

    @property
    def parts(self) -> list[Part]:
        """The past, as an agent is shown it."""
        summary = [] if self.summary.is_null else [Part(value=self.summary, label="summary")]
        # The story's messages are framed already, and a label would escape their tags.
        story = [text("<conversation>"), Part(value=self.story), text("</conversation>")]
        return summary + ([] if self.story.is_null else story)


class Thread(Payload):
    """One conversation, and the step's progress in it.

    Attributes:
        head: Its last message in the store. Without one it starts afresh.
        parts: The next user turn.
        reply: A reply whose tool calls are being answered.
        compacted_tokens: Its size at the first reply after it was last compacted.
        is_overflowing: The model has said that it is too long.
        failed_calls: The calls since the last good reply. If the step fails, a resume makes them again.
        counted: A bound on its size at `head`, which holds for one model.
        floor: The least that the budget may shorten the next reply to.
        sources: References to the web pages behind it.
        omits: What the API has refused in it.
        files: What the files up to `head` add to a request.
        has_tool_files: Tools returned some of those, so a compaction would make room.
        heard: The number of the last person's note up to `head`. If it is too low, the worker corrects it.
    """

    model: str
    fallback: str | None = None
    head: str | None = None
    context_tokens: int = 0
    parts: list[Part] = Field(default_factory=list)
    recalled: list[Part] = Field(default_factory=list)
    past: Past = Past()
    compactions: int = 0
    compacted_tokens: int = 0
    is_just_compacted: bool = False
    is_overflowing: bool = False
    reply: ModelReply | None = None
    last_words: Value = Value()
    turns: int = 0
    max_tokens: int = DEFAULT_MAX_TOKENS
    floor: int = USEFUL_TOKENS
    nudged: bool = False
    repairs: int = 0
    pauses: int = 0
    failed_calls: list[str] = Field(default_factory=list)
    tools: ToolHistory = Field(default_factory=ToolHistory)
    meter: UsageMeter = Field(default_factory=UsageMeter)
    outcome: Outcome | None = None
    counted: InputCount | None = None
    sources: list[str] = Field(default_factory=list)
    omits: list[Feature] = Field(default_factory=list)
    files: FileLoad = FileLoad()
    has_tool_files: bool = False
    heard: int = 0

    @property
    def can_be_compacted(self) -> bool:
        """Whether it holds anything beyond the task, and was not summarised a moment ago."""
        return not self.is_just_compacted and (self.head is not None or not self.past.story.is_null)
