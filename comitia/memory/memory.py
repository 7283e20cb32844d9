"""The public face of memory."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from comitia.errors import InputError, needs_extra
from comitia.formats.text import one_spelling
from comitia.memory.arguments import (
    Namespaces,
    checked_namespace,
    checked_namespaces,
    checked_query,
    checked_question,
    no_such_document,
)
from comitia.memory.citations import without_recalled
from comitia.memory.models.encoders import Embedder, Reranker
from comitia.memory.prompts import (
    MAX_REWRITES,
    extraction_prompt,
    parse_facts,
    parse_queries,
    rewrite_prompt,
)
from comitia.memory.reading.batches import (
    DocumentBatches,
    Item,
    checked_document,
    is_under,
    text_id,
    with_content,
)
from comitia.memory.reading.sources import name_of
from comitia.memory.search.recall import recall_from
from comitia.memory.settings import NO_RERANKER, MemorySettings
from comitia.memory.text.sentences import sentences
from comitia.memory.types import (
    LEGS,
    Chunk,
    Document,
    DocumentInfo,
    Facts,
    Failure,
    Graph,
    Leg,
    Metadata,
    Namespace,
    Progress,
    Recall,
    Report,
    Results,
    Source,
)

if TYPE_CHECKING:
    from comitia.memory.engine import Engine

DEFAULT_NAMESPACE = "default"
MIN_BUDGET = 100
_REINDEX_BATCH = 64

Model = Callable[[str], str]
OnProgress = Callable[[Progress], object]


class Memory:
    """Documents in namespaces, searched by words, meaning and an entity graph.

    It may be shared between threads, and any number of processes may open the same one. Nothing is opened
    or loaded before the first call that needs it.

    Args:
        home: The folder whose `memory` subfolder holds embedded data. By default, `COMITIA_HOME`.
        embedder: A sentence-transformers model's name or folder, or an object of your own.
        reranker: A cross-encoder's name or folder, `"none"`, or an object of your own.
        settings: Settings to use in place of the environment's.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        embedder: str | Embedder | None = None,
        reranker: str | Reranker | None = None,
        settings: MemorySettings | None = None,
    ) -> None:
        with needs_extra("memory", "Memory"):
            from comitia.memory.owner import connect
        settings = settings or MemorySettings()
        embedder, reranker = embedder or settings.embedder, reranker or settings.reranker
        self._embedder = embedder if isinstance(embedder, str) else embedder.name
        self._reranker = reranker if isinstance(reranker, str) else reranker.name
        self._connection = connect(
            settings,
            Path(home or settings.home).expanduser().absolute() / "memory",
            None if isinstance(embedder, str) else embedder,
            None if isinstance(reranker, str) else reranker,
        )
        self._engine: Engine = self._connection.engine
        self._finalizer = weakref.finalize(self, self._connection.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the calls in flight, and leave the embedded index to other processes."""
        self._finalizer()

    def warm_up(self) -> None:
        """Load the models now, so that the first search does not wait for them."""
        self._engine.warm_up(self._embedder, self._reranker)

    def add(
        self,
        items: Item | Iterable[Item],
        namespace: str = DEFAULT_NAMESPACE,
        *,
        metadata: Metadata | None = None,
        language: str | None = None,
        encoding: str | None = None,
        root: str | os.PathLike[str] = ".",
        prune: bool = False,
        progress: OnProgress | None = None,
    ) -> Report:
        """Index files, folders and documents. What is unchanged is skipped, so a repeat resumes.

        Args:
            items: Paths, `Document`s, or `Source`s from `list_sources`. For a string of text, see `add_text`.
            namespace: Where to put them.
            metadata: Added to each document's own.
            language: Such as `polish`. A namespace keeps its first one; the default is English.
            encoding: That of the text files, if it is not Unicode.
            root: The folder that files are named from.
            prune: Forget documents that came from these paths and are no longer there.
            progress: Called after each batch is stored.

        Returns:
            What was `read`, what was `ignored`, and under `failed` each file or page that could not be read.
        """
        namespace = checked_namespace(namespace)
        given = [items] if isinstance(items, str | os.PathLike | Source | Document) else items
        work = DocumentBatches(given, Path(root), metadata or {}, encoding)
        for batch, reached in work.batches():
            work.report.include(self._engine.put(namespace, batch, language, self._embedder))
            if progress:
                progress(reached)
        if prune:
            work.report.removed = work.gone(self.documents(namespace), Path(root))
            self._remove(namespace, work.report.removed)
        return work.report

    def add_text(
        self,
        text: str,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        id: str | None = None,
        metadata: Metadata | None = None,
        language: str | None = None,
    ) -> Report:
        """Index a string as the document `id`. With no id it is a note: see `remember`."""
        if id is None:
            return self.remember(text, namespace, metadata=metadata, language=language)
        return self.add(checked_document(id=id, text=text), namespace, metadata=metadata, language=language)

    def remember(
        self,
        text: str,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        metadata: Metadata | None = None,
        language: str | None = None,
        unless_in: Sequence[str] = (),
    ) -> Report:
        """Store a note, without the sentences that its namespace or one of `unless_in` holds word for word.

        So text that was recalled and is offered back is not stored twice. A note with nothing new is
        reported as `skipped`, or as `unchanged` if it is itself stored.
        """
        if not (text := one_spelling(text)).strip():
            raise InputError("The text is blank. Give something to remember.")
        namespace, id = checked_namespace(namespace), text_id(text)
        text = without_recalled(text)
        found = sentences(text)
        new = found
        for name in checked_namespaces([namespace, *(name for name in unless_in if name != namespace)]):
            holders = zip(new, self._engine.holders(name, new), strict=True)
            new = [
                sentence for sentence, holder in holders if not holder or (name, holder) == (namespace, id)
            ]
        if not new:
            return Report(skipped=[id])
        note = Document(id=id, text=text if new == found else "\n".join(new))
        return self.add(note, namespace, metadata=metadata, language=language)

    def add_facts(self, facts: Facts, namespace: str = DEFAULT_NAMESPACE, *, id: str = "facts") -> Report:
        """Store your own entities and relations as the document `id`, in place of its earlier ones."""
        return self.add(checked_document(id=id, facts=facts), namespace)

    def unextracted(
        self, namespace: str = DEFAULT_NAMESPACE, documents: Sequence[str] | None = None
    ) -> list[Chunk]:
        """Return the chunks, of these documents or of all, that no model has read for facts."""
        return self._engine.unextracted(
            checked_namespace(namespace), None if documents is None else list(documents)
        )

    def add_extracted(self, chunk: Chunk, facts: Facts, namespace: str = DEFAULT_NAMESPACE) -> bool:
        """Store the facts found in a chunk. Returns false, storing nothing, if its document has changed."""
        return self._engine.put_extraction(checked_namespace(namespace), chunk, facts)

    def extract(
        self,
        model: Model,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        types: Sequence[str] = (),
        documents: Sequence[str] | None = None,
        progress: OnProgress | None = None,
    ) -> Report:
        """Fill the graph, with one model call for each chunk that has not had one.

        Returns:
            A report of how many `chunks` were read, and of those whose reply could not be.
        """
        report = Report()
        chunks = self.unextracted(namespace, documents)
        for done, chunk in enumerate(chunks, 1):
            reply = model(extraction_prompt(chunk.with_heading, types))
            try:
                facts = parse_facts(reply, types)
            except InputError as error:
                report.failed.append(
                    Failure(source=f"{chunk.document}, chunk {chunk.chunk}", reason=str(error))
                )
            else:
                report.chunks += self.add_extracted(chunk, facts, namespace)
            if progress:
                progress(Progress(done=done, total=len(chunks), current=chunk.document))
        return report

    def search(
        self,
        query: str,
        namespace: Namespaces = DEFAULT_NAMESPACE,
        *,
        k: int = 10,
        where: Metadata | None = None,
        legs: Sequence[Leg] = LEGS,
        rerank: bool = True,
        distinct: bool = False,
    ) -> Results:
        """Return the `k` best chunks. There is no threshold: they are the best, not certainly relevant.

        Args:
            query: Its first 2,000 characters are used.
            namespace: One, or a list whose hits are ranked together. No other is searched.
            k: How many hits at most.
            where: Metadata that a document must have.
            legs: Which of `lexical`, `dense` and `graph` to use.
            rerank: False saves most of the time.
            distinct: Give only the best chunk of each document.
        """
        if not legs or not set(legs) <= set(LEGS):
            raise InputError(f"Choose the legs from: {', '.join(LEGS)}.")
        chosen = tuple(leg for leg in LEGS if leg in legs)
        asked = checked_query(query, namespace, k, where).model_copy(
            update={"legs": chosen, "distinct": distinct}
        )
        return self._engine.search(asked, self._embedder, self._reranker if rerank else NO_RERANKER)

    def recall(
        self,
        query: str,
        namespace: Namespaces = DEFAULT_NAMESPACE,
        *,
        budget: int = 1000,
        k: int = 6,
        where: Metadata | None = None,
        model: Model | None = None,
        queries: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Recall:
        """Return cited context for a task: search, rerank, and keep the best sentences that fit.

        Args:
            query: The task or question. It is always searched for as it stands.
            namespace: One, or a list whose hits are ranked together. No other is searched.
            budget: The most tokens for the whole of `Recall.text`, by `estimate_tokens`.
            k: The most passages.
            where: Metadata that a document must have.
            model: Rewrites the query into up to three more, in one call.
            queries: Rewrites that you already have, from `parse_queries`. The model is then not called.
            labels: What to call a namespace in its passages, so that no model is shown a customer's id.
        """
        first = checked_query(query, namespace, k, where)
        if budget < MIN_BUDGET:
            raise InputError(
                f"A budget of {budget} tokens holds no cited passage. Give at least {MIN_BUDGET}."
            )
        language = next(filter(None, map(self._engine.language, first.namespaces)), None)
        if queries is None and model and language:
            queries = parse_queries(model(rewrite_prompt(query)))
        rewrites = [checked_question(rewrite) for rewrite in queries or () if rewrite.strip()][:MAX_REWRITES]
        texts = list(dict.fromkeys([first.text, *rewrites]))
        # Each query is reranked alone: "banned words" finds what the task itself would rank last.
        asked = [first.model_copy(update={"text": text, "effort": 1 / min(2, len(texts))}) for text in texts]
        results = {query.text: self._engine.search(query, self._embedder, self._reranker) for query in asked}
        names = {name: name for name in first.namespaces if len(first.namespaces) > 1}
        names |= {checked_namespace(name): label for name, label in (labels or {}).items()}
        return recall_from(results, k, budget, language or "none", names)

    def similarity(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return the cosine similarity of a query to each of a few short texts, storing nothing."""
        return self._engine.similarity(
            checked_question(query), [one_spelling(text) for text in texts], self._embedder
        )

    def namespaces(self) -> list[Namespace]:
        """Return every namespace."""
        return self._engine.namespaces()

    def documents(self, namespace: str = DEFAULT_NAMESPACE) -> list[DocumentInfo]:
        """Return a namespace's documents, in the order of their ids."""
        return self._engine.documents(checked_namespace(namespace), None)

    def get(self, id: str, namespace: str = DEFAULT_NAMESPACE) -> Document | None:
        """Return a whole document as it was stored."""
        return self._engine.content(checked_namespace(namespace), one_spelling(id))

    def read(self, id: str, namespace: str = DEFAULT_NAMESPACE) -> Document:
        """Return a whole document as `get` does, but raise `NotFoundError` if there is none."""
        if document := self.get(id, namespace):
            return document
        raise no_such_document(one_spelling(id), namespace, self.documents(namespace))

    def graph(self, namespace: str = DEFAULT_NAMESPACE, entity: str | None = None, *, hops: int = 1) -> Graph:
        """Return a namespace's graph, or the part within `hops` relations of an entity."""
        return self._engine.graph(checked_namespace(namespace), entity and one_spelling(entity), hops)

    def replace(
        self,
        id: str,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        text: str | None = None,
        file: str | os.PathLike[str] | None = None,
        encoding: str | None = None,
    ) -> Report:
        """Give a stored document a new text, or a file's content. It keeps its id, title and metadata.

        A file that cannot be read changes nothing, and is listed under `failed`.
        """
        if (text is None) == (file is None):
            raise InputError("Give either the new text or a file.")
        document, report = with_content(
            self.read(id, namespace), Path(file or "") if text is None else text, encoding
        )
        if document:
            report.include(self.add(document, namespace))
        return report

    def remove(self, id: str, namespace: str = DEFAULT_NAMESPACE) -> None:
        """Remove the one document that has this id. To remove a file or folder by its path, see `forget`."""
        self._remove(checked_namespace(namespace), [self.read(id, namespace).id])

    def forget(
        self,
        document: str | os.PathLike[str],
        namespace: str = DEFAULT_NAMESPACE,
        *,
        root: str | os.PathLike[str] = ".",
    ) -> list[str]:
        """Remove a document, or all that came from a file or folder, and return their ids.

        Raises:
            NotFoundError: Nothing has that id or came from that path.
        """
        namespace, given = checked_namespace(namespace), one_spelling(os.fspath(document))
        if not given.strip():
            raise InputError("The document's name is blank. Give its id or its path.")
        ids = [found.id for found in self._engine.documents(namespace, [given])]
        if not ids:
            stored, name = self.documents(namespace), name_of(given, Path(root))
            ids = [found.id for found in stored if is_under(found.source, name)]
            if not ids:
                raise no_such_document(given, namespace, stored)
        self._remove(namespace, ids)
        return ids

    def _remove(self, namespace: str, ids: list[str]) -> None:
        for start in range(0, len(ids), 500):
            self._engine.remove(namespace, ids[start : start + 500])

    def clear(self, namespace: str) -> None:
        """Remove a namespace and everything in it."""
        self._engine.remove(checked_namespace(namespace), None)

    def scrub(self) -> None:
        """Rewrite the embedded index, so that its files hold no bytes of what was removed. Searches wait."""
        self._engine.scrub()

    def reindex(
        self,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        language: str | None = None,
        progress: OnProgress | None = None,
    ) -> Report:
        """Rebuild a namespace from its stored text and facts, with this embedder. A repeat resumes."""
        namespace, report = checked_namespace(namespace), Report()
        ids = self._engine.begin_reindex(namespace, language, self._embedder)
        for start in range(0, len(ids), _REINDEX_BATCH):
            batch = ids[start : start + _REINDEX_BATCH]
            report.include(self._engine.reindex(namespace, batch, self._embedder))
            if progress:
                progress(Progress(done=start + len(batch), total=len(ids), current=batch[-1]))
        self._engine.end_reindex(namespace)
        return report
