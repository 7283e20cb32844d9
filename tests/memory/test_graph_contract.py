"""What must hold on SQLite and on Neo4j alike."""

import json

import pytest

from comitia.errors import NotFoundError, UnavailableError
from comitia.memory import Document, Entity, Facts, Memory, MemorySettings, Relation, Support

GRAPH = ["graph"]


def facts(*triples):
    return Facts(relations=[Relation(source=a, type=type, target=b) for a, type, b in triples])


def triples(graph):
    return [(relation.source, relation.type, relation.target) for relation in graph.relations]


def extractor(prompts):
    def model(prompt):
        prompts.append(prompt)
        if "Aurora" not in prompt:
            return '{"entities": [], "relations": []}'
        reply = {
            "entities": [{"name": "Aurora", "type": "campaign"}, {"name": "Nurses", "type": "audience"}],
            "relations": [{"source": "Aurora", "type": "targets", "target": "Nurses"}],
        }
        return f"Here you are:\n```json\n{json.dumps(reply)}\n```"

    return model


def test_neighbours_bring_in_passages_that_share_no_words(graph_memory, found):
    graph_memory.add_facts(facts(("Aurora", "promotes", "Dusk"), ("Halvorsen", "supplies", "Dusk")))
    texts = {"one": "Dusk fades to amber.", "two": "Halvorsen needs eleven weeks.", "none": "Pay in euros."}
    graph_memory.add([Document(id=id, text=text) for id, text in texts.items()])

    assert found(graph_memory, "What could delay Aurora?", legs=["lexical"]) == []
    hits = graph_memory.search("What could delay Aurora?", legs=GRAPH, rerank=False).hits
    assert [(hit.document, hit.via) for hit in hits] == [
        ("one", ["Aurora promotes Dusk"]),
        ("two", ["Aurora promotes Dusk", "Halvorsen supplies Dusk"]),
    ]
    assert found(graph_memory, "What could delay Aurora?", legs=GRAPH, where={"team": "x"}) == []
    assert triples(graph_memory.graph(entity="aurora")) == [("Aurora", "promotes", "Dusk")]
    assert len(graph_memory.graph(entity="aurora", hops=2).relations) == 2
    with pytest.raises(NotFoundError, match="Did you mean 'Aurora'"):
        graph_memory.graph(entity="Aurra")


def test_aliases_and_inflections_name_an_entity(graph_memory, found):
    graph_memory.add_text("Pielęgniarki czytają w przerwie.", id="a", language="polish")
    known = Facts(
        entities=[Entity(name="Kampania Świt", type="kampania", aliases=["KS-1"])],
        relations=[Relation(source="KS-1", type="trafia do", target="pielęgniarka")],
    )
    graph_memory.add_facts(known)
    for query in ("cel kampanii Swit", "ks-1"):
        assert found(graph_memory, query, legs=GRAPH) == ["a"]
    assert graph_memory.graph().entities[0].aliases == ["KS-1"]


def test_a_fact_lasts_as_long_as_any_document_supports_it(graph_memory):
    shared, own = ("Aurora", "targets", "Nurses"), ("Aurora", "uses", "Radio")
    graph_memory.add(Document(id="a", text="A plan.", facts=facts(shared, own)))
    graph_memory.add(Document(id="b", text="A report.", facts=facts(shared)))
    assert graph_memory.graph().relations[0].support == [Support(document=id, chunk=0) for id in "ab"]

    graph_memory.forget("a")
    assert triples(graph_memory.graph()) == [shared]
    assert [entity.name for entity in graph_memory.graph().entities] == ["Aurora", "Nurses"]

    graph_memory.add(Document(id="b", text="Rewritten."))
    assert graph_memory.graph().entities == graph_memory.graph().relations == []


def test_namespaces_have_graphs_of_their_own(graph_memory, found):
    for name in ("one", "two"):
        graph_memory.add(Document(id="a", text=name, facts=facts(("Aurora", "targets", name))), name)
    assert [hit.text for hit in graph_memory.search("Aurora", "one", legs=GRAPH).hits] == ["one"]
    graph_memory.clear("one")
    assert graph_memory.graph("one").entities == []
    assert triples(graph_memory.graph("two")) == [("Aurora", "targets", "two")]


@pytest.mark.parametrize(
    "name", ["A-1/b~2", "back`tick", 'O\'Neil "Q"', "x}) DETACH DELETE e //", "50%; --", "品牌"]
)
def test_odd_names_stay_data(graph_memory, found, name):
    graph_memory.add(Document(id=name, text="Plain words.", facts=facts((name, name, "Dusk"))), name)
    assert triples(graph_memory.graph(name, name)) == [(name, name, "Dusk")]
    assert found(graph_memory, f"about {name}?", name, legs=GRAPH) == [name]


def test_extraction_pays_once_for_each_chunk(graph_memory):
    prompts = []
    graph_memory.add_text("# Money\nPay in euros.\n# Plan\nAurora is for them.", id="a")
    assert graph_memory.extract(extractor(prompts), types=["campaign", "audience"]).chunks == 2
    assert graph_memory.graph().entities[0] == Entity(
        name="Aurora", type="campaign", support=[Support(document="a", chunk=1)]
    )
    [hit] = graph_memory.search("nurses", legs=GRAPH).hits
    assert hit.text == "Aurora is for them."

    graph_memory.reindex()
    graph_memory.extract(extractor(prompts))
    assert len(prompts) == 2
    assert triples(graph_memory.graph()) == [("Aurora", "targets", "Nurses")]

    graph_memory.add_text("Nothing is planned.", id="a")
    assert graph_memory.graph().entities == []
    assert len(graph_memory.unextracted()) == 1


def test_facts_from_a_chunk_that_has_since_changed_are_dropped(graph_memory):
    graph_memory.add_text("Aurora is for nurses.", id="a")
    [chunk] = graph_memory.unextracted()
    graph_memory.add_text("Cancelled.", id="a")
    assert not graph_memory.add_extracted(chunk, facts(("Aurora", "targets", "Nurses")))
    assert graph_memory.graph().entities == []


def test_an_unreadable_reply_is_reported_and_asked_again(memory):
    memory.add_text("Aurora is for nurses.", id="a")
    assert memory.extract(lambda _: "I cannot.").failed[0].source == "a, chunk 0"
    assert memory.extract(extractor([])).chunks == 1


def test_the_graph_still_answers_when_qdrant_is_down(neo4j_uri, dead_port):
    settings = MemorySettings(neo4j_uri=neo4j_uri)
    stated = facts(("Own Hours", "speaks_to", "Nurses"), ("Dusk", "replaces", "Dawn"))
    down = settings.model_copy(update={"qdrant_url": f"http://127.0.0.1:{dead_port}"})
    with Memory("up", settings=settings) as up, Memory("down", settings=down) as memory:
        up.add(Document(id="plan", text="A plan.", facts=stated, metadata={"year": 2026}), "brand")
        results = memory.search("Who reads own hours?", "brand")
        recalled = memory.recall("Write for Own Hours", "brand")
        for unanswerable in ({"where": {"year": 2025}}, {"legs": ["dense"]}, {"namespace": "other"}):
            with pytest.raises(UnavailableError, match="QDRANT_URL"):
                memory.search("Own Hours", **{"namespace": "brand"} | unanswerable)
        up.clear("brand")
    assert [(hit.document, hit.text) for hit in results.hits] == [("plan", "Own Hours speaks to Nurses.")]
    assert results.warnings[0].startswith("Only the graph's relations were searched. Qdrant")
    assert "Own Hours speaks to Nurses." in recalled.text
    assert recalled.warnings == results.warnings


def test_ingestion_converges_after_the_graph_store_was_down(dead_port):
    document = Document(id="a", text="A plan.", facts=facts(("Aurora", "targets", "Nurses")))
    down = MemorySettings(neo4j_uri=f"bolt://127.0.0.1:{dead_port}")
    with Memory(settings=down) as memory, pytest.raises(UnavailableError, match="NEO4J_URI"):
        memory.add(document)
    with Memory() as memory:
        assert [document.complete for document in memory.documents()] == [False]
        assert memory.add(document).added == ["a"]
        assert len(memory.graph().relations) == len(memory.search("plan").hits) == 1


def test_reindex_moves_a_graph_to_neo4j_and_clear_leaves_no_node(neo4j_uri):
    import neo4j

    with Memory() as memory:
        memory.add_text("Aurora is for nurses.", id="a")
        memory.extract(extractor([]))
    with Memory(settings=MemorySettings(neo4j_uri=neo4j_uri)) as memory:
        memory.reindex()
        assert triples(memory.graph()) == [("Aurora", "targets", "Nurses")]
        memory.clear("default")
    with neo4j.GraphDatabase.driver(neo4j_uri) as driver:
        assert driver.execute_query("MATCH (n) RETURN count(n)").records[0][0] == 0
