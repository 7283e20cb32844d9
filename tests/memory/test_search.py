import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from comitia.errors import InputError, MissingExtraError, UnavailableError
from comitia.memory import Document, Memory, MemorySettings
from comitia.memory.search.fusion import fuse


@pytest.mark.parametrize(
    ("language", "text", "queries"),
    [
        ("english", "She was running the cafés.", ["runs", "cafe", "CAFÉS"]),
        ("portuguese", "As informações da população.", ["informacoes", "populacao", "informação"]),
        ("portuguese", "Sem acentos: populacao.", ["população"]),
        ("polish", "Zażółć gęślą jaźń w Łodzi z klientami.", ["zazolc", "lodzi", "gesla", "klientów"]),
        ("english", "我们的品牌颜色是蓝色。", ["品牌", "蓝", "品牌的颜色是什么"]),
        ("english", "Decomposed: cafe\u0301, ﬁne, hy\u00adphen.", ["café", "fine", "hyphen"]),
        ("hindi", "यह किताब अच्छी है", ["किताब"]),
    ],
)
def test_words_are_found_as_people_type_them(memory, found, language, text, queries):
    memory.add([Document(id="it", text=text), Document(id="other", text="Zebra 天气")], language=language)
    for query in queries:
        assert found(memory, query, legs=["lexical"]) == ["it"], query


@pytest.mark.parametrize(("language", "word"), [("english", "the"), ("pt", "são"), ("Polish", "sie")])
def test_stop_words_match_nothing(memory, found, language, word):
    memory.add_text(f"{word} zebra", id="a", language=language)
    assert found(memory, word, legs=["lexical"]) == []


def test_a_code_is_found_exactly(memory, found):
    near = ["XJ-42/C", "XJ-43/B", "XJ-4/2B", "B/42-XJ"]
    memory.add(
        [Document(id=code, text=f"The torque of part {code}, XJ 42 B series, is high.") for code in near]
    )
    memory.add_text("Among many other things in the cellar, we keep an XJ-42/B.", id="exact")

    assert found(memory, "XJ-42/B", legs=["lexical"])[0] == "exact"
    hits = memory.search("What is the torque of part xj-42/b?").hits
    assert hits[0].document == "exact"
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_meaning_finds_what_words_miss_and_each_rank_is_shown(memory):
    memory.add([Document(id="car", text="Automobiles need fuel."), Document(id="pie", text="Bake the pie.")])
    first = memory.search("petrol for cars").hits[0]
    assert (first.document, first.ranks) == ("car", {"dense": 1, "fused": 1, "reranked": 1})
    close, far = memory.similarity("petrol for cars", ["Automobiles need fuel.", "Bake the pie."])
    assert close == pytest.approx(first.scores["dense"], abs=0.01) and close > far


def test_negative_reranker_scores_hide_nothing(memory):
    memory.add([Document(id="a", text="Bake the pie."), Document(id="b", text="Oil the hinge.")])
    hits = memory.search("quantum chromodynamics").hits
    assert len(hits) == 2 and all(hit.score < 0 for hit in hits)


def test_the_reranker_decides_the_order_and_ties_keep_the_fused_one(found):
    class Preferring:
        name = "preferring"

        def score(self, query, texts):
            return [-1.0 if "hinge" in text else -2.0 for text in texts]

    with Memory(reranker=Preferring()) as memory:
        memory.add([Document(id=word, text=f"A {word}.") for word in ("pie", "cake", "tart", "hinge")])
        fused = found(memory, "pie")
        assert fused[-1] == "hinge"
        assert [hit.document for hit in memory.search("pie").hits] == ["hinge", *fused[:-1]]


def test_fusion_rewards_agreement():
    assert fuse([["a", "b"], ["c", "b"]]) == pytest.approx({"b": 2 / 7, "a": 1 / 6, "c": 1 / 6})
    assert list(fuse([["a", "b"], ["c", "b"]])) == ["b", "a", "c"]


def test_distinct_gives_one_hit_for_each_document(memory, found):
    memory.add(
        [Document(id="a", text="# 1\nlamp\n# 2\nlamp\n# 3\nlamp"), Document(id="b", text="A red lamp shade")]
    )
    assert sorted(found(memory, "lamp")) == ["a", "a", "a", "b"]
    assert sorted(found(memory, "lamp", distinct=True)) == ["a", "b"]


def test_search_goes_on_when_neo4j_is_down(dead_port):
    with Memory(settings=MemorySettings(neo4j_uri=f"bolt://127.0.0.1:{dead_port}")) as memory:
        memory.add_text("A brass lamp.", id="a")
        results = memory.search("lamp")
    assert [hit.document for hit in results.hits] == ["a"]
    assert results.warnings[0].startswith("The graph leg was left out. Neo4j")


def test_search_goes_on_when_the_reranker_does_not_load(write):
    with Memory(reranker=str(write("broken/config.json", "{").parent)) as memory:
        memory.add_text("A brass lamp.", id="a")
        results = memory.search("lamp")
    assert [hit.document for hit in results.hits] == ["a"]
    assert "COMITIA_RERANKER" in results.warnings[0]


def test_a_qdrant_that_is_down_is_named(dead_port):
    settings = MemorySettings(qdrant_url=f"http://127.0.0.1:{dead_port}")
    with Memory(settings=settings) as memory, pytest.raises(UnavailableError, match="QDRANT_URL"):
        memory.search("lamp")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda memory: memory.search("lamp", " "), "namespace needs a name"),
        (lambda memory: memory.clear(""), "namespace needs a name"),
        (lambda memory: memory.add_text("lamp", None), "namespace needs a name"),
        (lambda memory: memory.search(" \n"), "query is blank"),
        (lambda memory: memory.search("lamp", k=0), "from 1 to 1000"),
        (lambda memory: memory.search("lamp", legs=["words"]), "lexical, dense, graph"),
        (lambda memory: memory.recall("lamp", budget=5), "at least 100"),
        (lambda memory: memory.add_text("lamp", language="polsih"), "Did you mean 'polish'"),
        (lambda memory: memory.add_text("lamp", id=""), "id"),
        (lambda memory: memory.add_text("lamp", metadata={"when": object()}), "metadata"),
        (lambda memory: memory.add("a.md", encoding="klingon"), "no encoding 'klingon'"),
        (lambda memory: memory.add(""), "path is blank"),
        (lambda memory: memory.forget(""), "blank"),
        (lambda memory: memory.reindex("absent"), "no namespace 'absent'"),
    ],
)
def test_bad_input_is_named(memory, call, message):
    with pytest.raises(InputError, match=message):
        call(memory)


def test_broken_unicode_is_repaired(memory):
    memory.add(Document(id="a", text="lamp\0 \ud83d here", metadata={"k": "\ud83d"}))
    assert memory.search("lamp \udc00").hits[0].text == "lamp \ufffd here"


def test_threads_share_one_memory(memory):
    def work(number):
        memory.add_text(f"Parcel P-{number}00 has arrived.", id=str(number))
        return memory.search(f"P-{number}00", k=1).hits[0].document

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [str(number) for number in range(12)]
    assert len(memory.documents()) == 12


def test_importing_is_light():
    heavy = "{'torch', 'numpy', 'qdrant_edge', 'qdrant_client', 'neo4j', 'pdfplumber', 'temporalio'}"
    code = f"import sys, comitia.memory; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "qdrant_edge", None)
    monkeypatch.delitem(sys.modules, "comitia.memory.indexes.edge", raising=False)
    with Memory() as memory, pytest.raises(MissingExtraError, match=r"\.\[memory\]"):
        memory.namespaces()
