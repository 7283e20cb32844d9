"""Measure how much of a typeset PDF reaches memory whole.

    python -m benchmarks.documents [--articles 2]

It sets articles of sentences from Python's own reference manual, in one column and in two, with each of
pdflatex, Typst (`pip install typst`), groff and LibreOffice that is installed. A sentence counts if one chunk
has it letter for letter. The exit code is 1 if any kind of PDF keeps under 95%, or its table loses a row.
"""

import argparse
import random
import re
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.typesetting import Article, installed
from comitia.memory import Memory

TARGET = 0.95


def article(seed):
    paragraphs = (text for topic in topics.values() for text in topic.split("\n\n") if text[:1].isupper())
    found = re.split(r"(?<=[a-z]\.) (?=[A-Z])", " ".join(" ".join(paragraphs).split()))
    # Only those that need no escapes in any typesetter's language.
    plain = sorted({s for s in found if re.fullmatch(r"[A-Z]([a-zA-Z ,;()]|-(?=[a-z])){50,300}\.", s)})
    chance = random.Random(seed)
    chance.shuffle(plain)
    sections = {
        title: [[plain.pop() for _ in range(chance.randint(2, 9))] for _ in range(6)]
        for title in ("Names", "Objects", "Statements", "Classes", "Errors")
    }
    finishes = ["brushed brass", "oak", "matt black"]
    rows = [[f"Lamp L{n}", chance.choice(finishes), f"{chance.randint(10, 999)}.50"] for n in range(12)]
    return Article(sections, [["Item", "Finish", "Price"], *rows])


class SizedEmbedder:
    """Cuts chunks of the usual size, and spares the time of embedding them."""

    name, max_tokens = "sized", 256

    def count_tokens(self, text):
        return len(text) // 4

    def embed(self, texts, *, query=False):
        return [[1.0, 0.0, 0.0, 0.0] for _ in texts]


def kept(text, chunks):
    """Tell for each sentence whether it is whole, and for each row whether it is whole under its header."""
    header, *rows = (f"| {' | '.join(row)} |" for row in text.table)
    return (
        [any(sentence in chunk for chunk in chunks) for sentence in text.sentences],
        [any(row in chunk and header in chunk for chunk in chunks) for row in rows],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--articles", type=int, default=2)
    options = parser.parse_args()
    if len(installed()) < 2:
        sys.exit("Install at least two of the typesetters.")
    is_met = True
    print(f"{'typesetter':12}{'columns':>8}{'sentences':>18}{'rows':>9}")
    with tempfile.TemporaryDirectory() as scratch, Memory(scratch, embedder=SizedEmbedder()) as memory:
        for typesetter, columns in (
            (typesetter, columns) for typesetter in installed() for columns in (1, 2)
        ):
            sentences, rows = [], []
            for text in map(article, range(options.articles)):
                typesetter(text, columns, Path(scratch))
                memory.add(Path(scratch, "article.pdf"))
                whole, under_header = kept(text, [chunk.text for chunk in memory.unextracted()])
                sentences += whole
                rows += under_header
            share = sum(sentences) / len(sentences)
            is_met &= share >= TARGET and all(rows)
            counts = f"{sum(sentences)}/{len(sentences)} {share:6.1%}"
            print(f"{typesetter.__name__:12}{columns:8}{counts:>18}{sum(rows):6}/{len(rows)}", flush=True)
    if not is_met:
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
