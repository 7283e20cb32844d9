"""Make two retrieval sets in BEIR layout from Debian's packages, to tune search on more kinds of text.

    apt-get download perl-doc manpages-pl && for f in *.deb; do dpkg -x "$f" unpacked; done
    python -m benchmarks.manual_sets unpacked FOLDER

In `perl-faq`, a question must find its answer. In `manual-pl`, a Polish manual page's summary must find the
start of its description. Nobody labelled them: the pairs are the manuals' own. It needs `groff`.
"""

import argparse
import gzip
import json
import re
import subprocess
from pathlib import Path

DESCRIPTION_CHARACTERS = 2500


def perl_faq(root):
    for file in sorted(root.glob("usr/share/perl/*/pod/perlfaq?.pod")):
        for section in re.split(r"^=head2 ", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
            plain = re.sub(r"X<[^>]*>|^=(?:over|back).*|^=item", "", section.split("\n=head1")[0], flags=re.M)
            question, _, answer = re.sub(r"[BCFIL]<([^<>]*)>", r"\1", plain).partition("\n\n")
            yield question, answer


def polish_manual(root):
    for file in sorted(root.glob("usr/share/man/pl/man*/*.gz")):
        if file.is_symlink():
            continue
        command = ["groff", "-k", "-t", "-man", "-Tutf8", "-P-cbou", "-rLL=2000n", "-rHY=0"]
        page = subprocess.run(
            command, input=gzip.decompress(file.read_bytes()), capture_output=True, check=False
        )
        sections = dict(re.findall(r"^(\w[\w ]*)\n((?:(?: .*)?\n)+)", page.stdout.decode(), re.MULTILINE))
        if summary := re.search(r" [-−] (.+)", sections.get("NAZWA", "")):
            yield summary[1], re.sub(" +", " ", sections.get("OPIS", ""))[:DESCRIPTION_CHARACTERS]


def write_set(folder, pairs):
    # Two pages with one summary would each be a right answer that counts as wrong.
    answers = {" ".join(question.split()): answer.strip() for question, answer in pairs if answer.strip()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in {"queries": answers, "corpus": answers.values()}.items():
        rows = (json.dumps({"_id": str(number), "text": text}) + "\n" for number, text in enumerate(texts))
        (folder / f"{name}.jsonl").write_text("".join(rows))
    labels = "".join(f"{number}\t{number}\t1\n" for number in range(len(answers)))
    (folder / "qrels.tsv").write_text(f"query-id\tcorpus-id\tscore\n{labels}")
    print(f"{folder}: {len(answers)} queries")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("unpacked", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    write_set(options.folder / "perl-faq", perl_faq(options.unpacked))
    write_set(options.folder / "manual-pl", polish_manual(options.unpacked))
