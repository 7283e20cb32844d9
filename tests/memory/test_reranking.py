"""What the reranker is shown, and what else decides the final order."""

import pytest

from comitia.memory import Document, Memory
from tests.workflows.conftest import WordEmbedder


class Scripted:
    """Scores the passage "lamp N" as it is told, and keeps all that it was asked about."""

    name = "scripted"

    def __init__(self, scores, otherwise):
        self.scores, self.otherwise, self.read = scores, otherwise, []

    def score(self, query, texts):
        self.read += texts
        return [self.scores.get(int(text.split()[1]), self.otherwise) for text in texts]


def reranked(reranker):
    """Return the order of thirty long passages, which the legs rank by their numbers, with 0 well ahead."""
    with Memory(embedder=WordEmbedder(), reranker=reranker) as memory:
        memory.add(
            [
                Document(id=f"{n:02}", text=f"lamp {n:02} {'lamp ' * (9 * (n == 0))}{'x' * 800}")
                for n in range(30)
            ]
        )
        return [int(hit.document) for hit in memory.search("lamp", legs=["lexical"]).hits]


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_only_a_clear_preference_overturns_the_fused_order(scale):
    assert reranked(Scripted({0: 5 * scale, 9: 5.5 * scale}, -5 * scale))[:2] == [0, 9]
    assert reranked(Scripted({0: 0, 9: 5.5 * scale}, -5 * scale))[:2] == [9, 0]


def test_the_reranker_reads_on_only_if_it_has_found_nothing():
    assert reranked(sure := Scripted({3: 2, 15: 9}, -5))[0] == 3
    assert reranked(unsure := Scripted({15: 9}, -5))[0] == 15
    assert (len(sure.read), len(unsure.read)) == (10, 16)


class Indifferent:
    """Gives every passage the same score, so that the other evidence alone orders them."""

    name = "indifferent"

    def __init__(self):
        self.read = []

    def score(self, query, texts):
        self.read += texts
        return [1.0] * len(texts)


def search(query, documents, **options):
    with Memory(embedder=WordEmbedder(), reranker=(reranker := Indifferent())) as memory:
        memory.add(documents)
        return memory.search(query, legs=["lexical"], **options).hits, reranker.read


def test_the_reranker_reads_the_best_sentences_of_a_long_passage_and_the_hit_stays_whole():
    filler = [f"Paragraph{n} concerns miscellaneous administrative responsibilities." for n in range(14)]
    text = " ".join([*filler[:11], "Refunds take nine days.", *filler[11:]])
    [hit], [read] = search("refunds", [Document(id="a", title="Terms", text=text)])
    assert hit.text == text
    assert read.startswith("Terms") and f"{filler[10]} Refunds take nine days. {filler[11]}" in read
    assert len(read) < 0.6 * len(text)


def test_an_excerpt_of_a_table_has_its_header_and_a_short_passage_is_read_as_it_is():
    rows = [f"| {'miscellaneous' * 5}{n} | {n} |" for n in range(10)]
    table = "\n".join(["| item | price |", "|-|-|", *rows, "| lamp | 40 |"])
    short = "A lamp.\n\n- It is brass."
    _, read = search("lamp", [Document(id="table", text=table), Document(id="short", text=short)])
    whole, excerpt = sorted(read, key=len)
    assert whole == short
    assert (
        excerpt.startswith("| item | price |")
        and excerpt.endswith("| lamp | 40 |")
        and rows[7] not in excerpt
    )


QUESTION = "What was the best dish of the show?"


def turns(ids=("call/3", "call/9", "call/10"), speakers=("Nate: ", "Joanna: ", "Nate: ")):
    """The third turn answers the second, and shares no word with its question."""
    texts = ["Good show.", f"Well done! {QUESTION}", "Coconut ice cream."]
    return [Document(id=id, text=who + text) for id, who, text in zip(ids, speakers, texts, strict=True)]


@pytest.mark.parametrize("ids", [("call/3", "call/9", "call/10"), ("m003", "m009", "m010"), ("3", "9", "10")])
def test_a_reply_is_found_by_the_question_before_it_and_is_read_with_it(ids):
    hits, read = search("best dish of the show", turns(ids))
    assert [(hit.document, hit.reply_to) for hit in hits] == [(ids[1], ""), (ids[2], QUESTION), (ids[0], "")]
    assert f"{QUESTION} Nate: Coconut ice cream." in read


def test_a_question_that_the_query_does_not_match_is_fetched_for_its_reply_and_recalled_with_it():
    with Memory(embedder=WordEmbedder(), reranker=Indifferent()) as memory:
        memory.add([*turns(), Document(id="call/20", text="Joanna: I hate coconut.")])
        hits = memory.search("coconut", legs=["lexical"]).hits
        assert {hit.document: hit.reply_to for hit in hits} == {"call/10": QUESTION, "call/20": ""}
        assert f'in_reply_to="{QUESTION}">\nNate: Coconut' in memory.recall("coconut").text


def test_a_filter_keeps_out_replies_and_questions_too():
    documents = [*turns(), Document(id="call/20", text="Joanna: I hate coconut.")]
    for kept, query in ((("call/3", "call/9"), "show"), (("call/10", "call/20"), "coconut")):
        marked = [each.model_copy(update={"metadata": {"kept": each.id in kept}}) for each in documents]
        hits, _ = search(query, marked, where={"kept": True})
        assert {hit.document: hit.reply_to for hit in hits} == dict.fromkeys(kept, "")


def test_the_speaker_whom_the_query_names_goes_before_one_who_speaks_to_them():
    said = ["Ana: Pottery, Zoë.", "Zoë: Pottery, Ana."]
    documents = [Document(id=f"call/{10 * number}", text=text) for number, text in enumerate(said)]
    assert [search(f"{name}'s pottery", documents)[0][0].text for name in ("Ana", "Zoe")] == said


def test_turns_that_vouch_for_each_other_do_not_pass_a_better_passage_of_another_kind():
    said = [Document(id=f"call/{n}", text=f"{who}: A fine dish?") for n, who in enumerate(["Ana", "Ben"])]
    hits, _ = search("dish", [*said, Document(id="review", text="Dish after dish.")])
    assert [hit.document for hit in hits] == ["review", "call/1", "call/0"]


@pytest.mark.parametrize(
    "documents",
    [
        turns(ids=["call/3", "call/9", "other/10"]),
        turns(ids=["call/3", "call/9", "call/11"]),
        turns(ids=["call/3", "call/9", "call/" + "1" * 200]),
        turns(speakers=["Q: "] * 3),
        turns(speakers=[""] * 3),
    ],
)
def test_documents_that_are_not_neighbouring_turns_lend_each_other_nothing(documents):
    hits, _ = search("best dish of the show", documents)
    assert [hit.document for hit in hits] == ["call/9", "call/3"]
