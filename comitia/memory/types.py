"""What goes into memory and what comes out. Every value converts to and from JSON."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, StringConstraints

from comitia.formats.text import one_spelling

Leg = Literal["lexical", "dense", "graph"]
LEGS: tuple[Leg, ...] = ("lexical", "dense", "graph")
Metadata = dict[str, JsonValue]


def _cleaned(value: object) -> object:
    if isinstance(value, dict):
        return {_cleaned(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return one_spelling(value) if isinstance(value, str) else value


def _one_line(value: object) -> object:
    return " ".join(one_spelling(value).split()) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_cleaned)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200), BeforeValidator(_one_line)]


class FrozenValue(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class Support(FrozenValue):
    """A place that states a fact: a document, and its chunk unless it holds only facts."""

    document: str
    chunk: int | None = None


class Entity(FrozenValue):
    """A named thing. Names that differ only in case are one entity."""

    name: Name
    type: Name | None = None
    aliases: list[Name] = []
    support: list[Support] = []


class Relation(FrozenValue):
    """A directed link between two entities, given by name."""

    source: Name
    type: Name
    target: Name
    support: list[Support] = []


class Facts(FrozenValue):
    """Entities and relations. A relation's ends need not be listed as entities."""

    entities: list[Entity] = []
    relations: list[Relation] = []


class Graph(Facts):
    """Part of a namespace's graph, with what supports each fact."""

    truncated: bool = False


class Document(FrozenValue):
    """A text to remember, or facts, or both. Adding the same id again replaces the document.

    Attributes:
        markdown: Whether headings in the text divide it into sections.
        source: The file that it was read from.
    """

    id: Annotated[str, StringConstraints(min_length=1, max_length=1000), BeforeValidator(_cleaned)]
    text: Text = ""
    title: Text = ""
    metadata: Annotated[Metadata, BeforeValidator(_cleaned)] = {}
    facts: Facts | None = None
    markdown: bool = True
    source: Text | None = None


class Source(FrozenValue):
    """A file, or a run of lines of a JSON Lines file: a unit of work for `Memory.add`.

    Attributes:
        name: What the file is called in memory.
        start: The offset of its first byte, and `line` the number of the line there.
        size: Its length in bytes.
        ignored: Why it is not to be read, if it is not.
    """

    path: str
    name: str
    size: int = 0
    start: int = 0
    line: int = 1
    ignored: str | None = None


class Failure(FrozenValue):
    """A file or a part of one that was not used, and why. `pages` numbers the pages or slides, from 1."""

    source: str
    reason: str
    pages: list[int] = []


class Report(BaseModel):
    """What a call did, by document id.

    Attributes:
        added: New and changed documents.
        skipped: Documents that held nothing but recalled text.
        removed: Documents that `prune` forgot.
        failed: Files, pages and lines that could not be read.
        chunks: How many chunks were indexed.
        read: The files that were read, each with its pages if it has any.
        ignored: Files and parts that memory does not read, such as pictures and hidden sheets.
    """

    added: list[str] = []
    unchanged: list[str] = []
    skipped: list[str] = []
    removed: list[str] = []
    failed: list[Failure] = []
    chunks: int = 0
    read: list[str] = []
    ignored: list[Failure] = []

    def include(self, other: "Report") -> None:
        """Add another report's entries to this one."""
        self.added += other.added
        self.unchanged += other.unchanged
        self.skipped += other.skipped
        self.removed += other.removed
        self.failed += other.failed
        self.chunks += other.chunks
        self.read += other.read
        self.ignored += other.ignored


class Progress(FrozenValue):
    """How far long work has come. Only the ratio of `done` to `total` has meaning."""

    done: int
    total: int
    current: str


class Chunk(FrozenValue):
    """A piece of a document, small enough for the embedder.

    Attributes:
        chunk: Its position in the document, from 0.
        heading: The headings above it, outermost first.
        start: Its offset in the document's text.
        version: The digest of the document that it was cut from.
        end: For rows of a table, where they end in the document's text. `text` repeats the header too.
    """

    document: str
    chunk: int
    text: str
    heading: str = ""
    start: int = 0
    version: str = ""
    end: int | None = None

    @property
    def span(self) -> tuple[int, int]:
        """Where it starts and ends in the document's text."""
        return self.start, self.end or self.start + len(self.text)

    @property
    def with_heading(self) -> str:
        """The text as it is indexed."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


class Query(FrozenValue):
    text: str
    namespaces: list[str]
    k: int
    where: Metadata = {}
    legs: tuple[Leg, ...] = LEGS
    distinct: bool = False
    # The share of the reranker's usual effort that this query may take.
    effort: float = 1.0


class Hit(Chunk):
    """A chunk that a search found.

    Attributes:
        score: The reranker's score, less a penalty for weak support from the legs; or the fused score,
            without a reranker. Compare within one search only.
        ranks: Its place, from 1, in each leg that found it, then in `fused` and `reranked`.
        scores: Its own score in each leg: BM25 under `lexical`, cosine similarity under `dense`.
        via: The relations that lead from the query to it, if the graph found it.
        reply_to: What the turn before it asked, if it is a turn of a conversation and was reranked.
    """

    namespace: str = ""
    score: float = 0.0
    metadata: Metadata = {}
    ranks: dict[str, int] = {}
    scores: dict[str, float] = {}
    via: list[str] = []
    reply_to: str = ""


class Results(FrozenValue):
    """Hits, best first, and a warning for each part of the search that could not run."""

    hits: list[Hit] = []
    warnings: list[str] = []


class Passage(FrozenValue):
    """The sentences of one hit that recall kept.

    Attributes:
        number: What a model cites.
        namespace: Its namespace, or the label for it, if several were searched. A model is shown it.
    """

    number: int
    document: str
    chunk: int
    text: str
    heading: str = ""
    score: float = 0.0
    metadata: Metadata = {}
    via: list[str] = []
    namespace: str = ""
    reply_to: str = ""


class Recall(FrozenValue):
    """Context for a model.

    Attributes:
        text: The passages as cited data, ready for a prompt. It is empty if there are none.
        tokens: The estimated size of `text`.
        queries: What was searched for.
    """

    text: str = ""
    tokens: int = 0
    passages: list[Passage] = []
    queries: list[str] = []
    warnings: list[str] = []


class DocumentInfo(FrozenValue):
    """A stored document. `complete` is false if its ingestion was cut short."""

    id: str
    chunks: int
    source: str | None = None
    metadata: Metadata = {}
    complete: bool = True


class Namespace(FrozenValue):
    """A collection of documents, with statistics of its own."""

    name: str
    language: str
    embedder: str
    documents: int = Field(0, ge=0)
