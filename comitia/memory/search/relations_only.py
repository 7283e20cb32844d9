"""What a search can still say when Qdrant is down: the graph's relations, without their passages."""

import string

from comitia.memory.graph.store import GraphStore, entity_key
from comitia.memory.search.graph_leg import LONGEST_NAME, ROWS
from comitia.memory.types import Hit, Query


def relations_about(graph: GraphStore, namespace: str, query: Query) -> list[Hit]:
    """Return a hit for each document that relates an entity which the query names in full.

    Names are not stemmed, because the namespace's language is kept in Qdrant too.
    """
    words = entity_key(query.text).split()
    phrases = {
        " ".join(words[start : start + length])
        for start in range(len(words))
        for length in range(1, LONGEST_NAME + 1)
    }
    keys = phrases | {phrase.strip(string.punctuation) for phrase in phrases}
    links = graph.links(namespace, sorted(keys), ROWS)
    ends = sorted({end for link in links for end in (link.source, link.target)})
    names = {mention.key: mention.name for mention in reversed(graph.mentions(namespace, ends, ROWS))}
    stated: dict[str, dict[str, None]] = {}
    for link in links:
        stated.setdefault(link.document, {})[f"{link.in_words(names)}."] = None
    return [
        Hit(
            namespace=namespace,
            document=document,
            chunk=0,
            text="\n".join(relations),
            score=1 / rank,
            ranks={"graph": rank},
        )
        for rank, (document, relations) in enumerate(list(stated.items())[: query.k], 1)
    ]
