"""Searching several namespaces at once, and looking after documents by their ids."""

import pytest

from comitia.errors import InputError, NotFoundError
from comitia.memory import Document, estimate_tokens

BOTH = ["handbook", "acme"]


@pytest.fixture
def filled(memory):
    rules = {
        "refunds.md": "Refunds take five days.",
        "colours.md": "Lamps come in red.",
        "tax.md": "We add tax.",
    }
    memory.add([Document(id=id, text=text) for id, text in rules.items()], "handbook")
    memory.add_text("This customer wants refunds by cheque.", "acme", id="refunds.md")
    memory.add_text("The office closes on some days.", "acme", id="hours.md")
    return memory


@pytest.mark.parametrize("rerank", [False, True])
def test_hits_are_ranked_together_whichever_namespace_is_named_first(filled, rerank):
    for names in (BOTH, BOTH[::-1]):
        hits = filled.search("How many days do refunds take?", names, rerank=rerank, distinct=True).hits
        assert (hits[0].namespace, hits[0].document, len(hits)) == ("handbook", "refunds.md", 5)
        assert filled.search("refunds by cheque", names, rerank=rerank).hits[0].namespace == "acme"


def test_passages_share_one_budget_and_name_their_namespace(filled):
    recalled = filled.recall("refunds", BOTH, budget=130, labels={"acme": "customer"})
    assert estimate_tokens(recalled.text) <= 130
    assert sorted(passage.namespace for passage in recalled.passages) == ["customer", "handbook"]
    assert 'source="refunds.md" memory="customer"' in recalled.text and "acme" not in recalled.text
    assert "acme" not in filled.recall("refunds", "acme").text


def test_another_customers_text_changes_nothing(filled):
    before = filled.search("refunds", BOTH)
    filled.add([Document(id=str(n), text="Refunds, refunds, refunds.") for n in range(30)], "rival")
    assert filled.search("refunds", BOTH) == before
    alone = filled.search("refunds", ["handbook", "newcomer"])
    assert alone.hits == filled.search("refunds", "handbook").hits and "newcomer" in alone.warnings[0]


def test_a_note_leaves_out_what_the_other_namespaces_hold(filled):
    [id] = filled.remember("Refunds take five days. They pay late.", "acme", unless_in=["handbook"]).added
    assert filled.read(id, "acme").text == "They pay late."


@pytest.mark.parametrize("names", [[], ["a", " "], list("abcdefghijklmnopq")])
def test_a_bad_list_of_namespaces_is_refused(memory, names):
    with pytest.raises(InputError, match="namespace"):
        memory.search("lamp", names)


def test_a_document_is_replaced_and_removed_by_its_id_however_it_was_added(memory, write, found):
    write("docs/a.md", "Walrus one.")
    write("docs/rows.jsonl", '{"id": "../row", "text": "Walrus two."}')
    memory.add("docs", metadata={"team": "x"})
    memory.remember("Walrus three.", metadata={"team": "x"})
    before = memory.documents()
    for listed in before:
        assert memory.replace(listed.id, text="A heron.").added == [listed.id]
        assert memory.replace(listed.id, file=write("new.html", "<p>A badger.")).added == [listed.id]
        assert memory.replace(listed.id, file=write("bad.pdf", "junk")).failed
        assert memory.read(listed.id).text == "A badger."
    assert memory.documents() == before and found(memory, "walrus heron", legs=["lexical"]) == []
    for call in (memory.read, memory.remove, lambda id: memory.replace(id, text="New.")):
        with pytest.raises(NotFoundError, match="no document 'docs'"):
            call("docs")
    for listed in before:
        memory.remove(listed.id)
    assert memory.documents() == []


def test_facts_are_replaced_as_facts(memory, write):
    memory.add(write("entities.yaml", "entities: [{name: Dusk}]"))
    memory.replace("entities.yaml", text="entities: [{name: Dawn}]")
    assert [entity.name for entity in memory.graph().entities] == ["Dawn"]
