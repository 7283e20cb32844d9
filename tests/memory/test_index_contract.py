"""What must hold on Qdrant Edge and on qdrant-client alike."""

import math
import random

import pytest
from rank_bm25 import BM25Okapi

from comitia.errors import InputError, NotFoundError
from comitia.memory import Document
from comitia.memory.indexes.edge import EdgeTable
from comitia.memory.indexes.qdrant import ServerTable

LEXICAL = ["lexical"]
OTHER_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def documents(**texts):
    return [Document(id=id, text=text) for id, text in texts.items()]


def lexical_scores(memory, query, namespace="default"):
    hits = memory.search(query, namespace, k=100, legs=LEXICAL, rerank=False).hits
    return {hit.document: hit.scores["lexical"] for hit in hits}


class QdrantsBM25(BM25Okapi):
    def _calc_idf(self, nd):
        self.idf = {word: math.log(1 + (self.corpus_size - n + 0.5) / (n + 0.5)) for word, n in nd.items()}


def assert_scores_match_rank_bm25(memory, corpus, queries):
    reference = QdrantsBM25(list(corpus.values()), k1=1.2, b=0.75)
    for query in queries:
        expected = {id: score for id, score in zip(corpus, reference.get_scores(query), strict=True) if score}
        assert lexical_scores(memory, " ".join(query)) == pytest.approx(expected, rel=1e-4)


def test_scores_match_rank_bm25_whatever_other_namespaces_hold(any_memory):
    chance = random.Random(1)
    words = [f"w{a}{b}" for a in "bcdfg" for b in "hjklm"]
    corpus = {f"d{n}": chance.choices(words, k=chance.randint(1, 15)) for n in range(30)}
    any_memory.add([Document(id=id, text=" ".join(text)) for id, text in corpus.items()], language="none")
    any_memory.add(
        [Document(id=str(n), text=" ".join(words[:5])) for n in range(20)], "other", language="none"
    )

    assert_scores_match_rank_bm25(any_memory, corpus, [chance.choices(words, k=3) for _ in range(10)])


def test_scores_follow_the_corpus_as_it_changes(any_memory):
    corpus = {"short": ["red"], "gone": ["red"]}
    any_memory.add(documents(short="red", gone="red"))
    any_memory.forget("gone")
    del corpus["gone"]
    corpus |= {"long": ["red", "fox", *["den"] * 20], "longer": ["fox"] * 30}
    any_memory.add(documents(**{id: " ".join(words) for id, words in corpus.items()}))

    assert_scores_match_rank_bm25(any_memory, corpus, [["red"], ["fox", "den"]])


def test_tiny_corpora(any_memory, found):
    empty = any_memory.search("lamp")
    assert (empty.hits, empty.warnings) == ([], ["The namespace 'default' has no documents."])
    any_memory.add(documents(a="A brass lamp."))
    assert lexical_scores(any_memory, "lamp")["a"] > 0
    any_memory.add(documents(b="An oak table."))
    scores = lexical_scores(any_memory, "lamp")
    assert list(scores) == ["a"] and scores["a"] > 0
    assert found(any_memory, "the of", legs=LEXICAL) == []
    assert [hit.document for hit in any_memory.search("lamp", k=500).hits] == ["a", "b"]


def test_namespaces_are_filtered_before_ranking_and_cleared_alone(any_memory, found):
    any_memory.add([Document(id=str(n), text="brass lamp") for n in range(60)], "crowd")
    any_memory.add(documents(only="The old hall has a table, six chairs and one lamp."), "quiet")

    for leg in ("lexical", "dense"):
        assert found(any_memory, "brass lamp", "quiet", legs=[leg]) == ["only"]
    any_memory.clear("crowd")
    assert found(any_memory, "brass lamp", "crowd") == []
    assert found(any_memory, "brass lamp", "quiet") == ["only"]
    assert [(space.name, space.documents) for space in any_memory.namespaces()] == [("quiet", 1)]


def test_a_changed_or_forgotten_document_leaves_both_indexes(any_memory):
    any_memory.add(documents(a="# One\nwalrus\n# Two\nwalrus tusks", b="A heron."))
    report = any_memory.add(documents(a="A badger.", b="A heron."))
    assert (report.added, report.unchanged) == (["a"], ["b"])
    assert {hit.text for hit in any_memory.search("walrus", rerank=False).hits} == {"A badger.", "A heron."}

    assert any_memory.forget("a") == ["a"]
    assert [hit.text for hit in any_memory.search("badger", rerank=False).hits] == ["A heron."]
    assert any_memory.get("a") is None
    with pytest.raises(NotFoundError, match="no document 'a'"):
        any_memory.forget("a")

    any_memory.add(documents(b=""))
    assert any_memory.search("heron").hits == []


@pytest.mark.parametrize("text_after_crash", ["# A\nold one\n# B\nold two", "new"])
def test_ingestion_converges_wherever_it_dies(any_memory, monkeypatch, text_after_crash):
    writes_left = [math.inf]

    def dying(original):
        def write(*arguments):
            writes_left[0] -= 1
            if writes_left[0] < 0:
                raise KeyboardInterrupt
            original(*arguments)

        return write

    for table in (EdgeTable, ServerTable):
        for name in ("upsert", "delete", "set_lexical"):
            monkeypatch.setattr(table, name, dying(getattr(table, name)))

    for writes in range(20):
        namespace = f"crash-{writes}"
        any_memory.add(documents(a="# A\nold one\n# B\nold two"), namespace)
        writes_left[0] = writes
        try:
            any_memory.add(documents(a="new"), namespace)
            break
        except KeyboardInterrupt:
            writes_left[0] = math.inf
        any_memory.add(documents(a=text_after_crash), namespace)
        texts = sorted(hit.text for hit in any_memory.search("old new", namespace, rerank=False).hits)
        assert texts == (["new"] if text_after_crash == "new" else ["old one", "old two"])
        assert [document.complete for document in any_memory.documents(namespace)] == [True]
    assert 4 <= writes < 19


def test_a_namespace_remembers_its_language_and_documents(open_memory, found):
    first = open_memory()
    first.add(documents(a="Kampanie reklamowe w Łodzi."), language="polish")
    first.close()

    second = open_memory()
    assert second.add(documents(a="Kampanie reklamowe w Łodzi.")).unchanged == ["a"]
    assert found(second, "kampaniami", legs=LEXICAL) == ["a"]
    with pytest.raises(InputError, match="reindex --namespace default --language english"):
        second.add(documents(b="Campaigns."), language="english")
    second.reindex(language="english")
    assert found(second, "kampaniami", legs=LEXICAL) == []


def test_another_embedder_is_refused_until_reindexed(open_memory, found):
    first = open_memory()
    first.add(documents(dog="The dog sleeps.", tax="Taxes are due in April."))
    first.close()

    second = open_memory(embedder=OTHER_EMBEDDER)
    for call in (lambda: second.search("dog"), lambda: second.add(documents(c="More."))):
        with pytest.raises(InputError, match="comitia memory reindex --namespace default"):
            call()
    assert [document.id for document in second.documents()] == ["dog", "tax"]

    assert sorted(second.reindex().added) == ["dog", "tax"]
    assert found(second, "狗在睡觉", legs=["dense"]) == ["dog", "tax"]
    second.forget("dog")
    second.close()
    third = open_memory()
    third.reindex()
    assert found(third, "dog") == ["tax"]


def test_an_interrupted_reindex_says_so_and_resumes(any_memory):
    any_memory.add([Document(id=f"{n:02}", text=f"note {n}") for n in range(70)])

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        any_memory.reindex(language="polish", progress=interrupt)
    assert "reindex" in any_memory.search("note", rerank=False).warnings[0]
    assert len(any_memory.reindex().added) == 6
    assert any_memory.search("note", rerank=False).warnings == []


def test_metadata_filters_and_returns(any_memory, found):
    odd = 'a.b[0]"'
    any_memory.add(
        [
            Document(id="a", text="lamp", metadata={odd: "x", "year": 2024, "tags": ["new", "sale"]}),
            Document(id="b", text="lamp", metadata={"year": 2025}),
        ],
        metadata={"team": "design"},
    )
    for where in ({odd: "x"}, {"year": 2024}, {"year": "2024"}, {"tags": "sale", "team": "design"}):
        assert found(any_memory, "lamp", where=where) == ["a"]
    assert any_memory.search("lamp", where={"year": 2025}).hits[0].metadata == {
        "team": "design",
        "year": 2025,
    }


def test_ties_have_one_order(any_memory, found):
    ids = list("qwertyuiop")
    any_memory.add([Document(id=id, text="the same lamp") for id in ids])
    assert found(any_memory, "lamp", legs=LEXICAL) == sorted(ids)
    assert found(any_memory, "lamp") == found(any_memory, "lamp")
