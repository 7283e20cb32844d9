"""Set an article as a PDF with real typesetters: justified, with a running head and page numbers."""

import html
import importlib.util
import shutil
import subprocess
from dataclasses import dataclass

HEAD = "Notes on the language"


@dataclass
class Article:
    """Sections of paragraphs of sentences, and a ruled table that follows the second section."""

    sections: dict[str, list[list[str]]]
    table: list[list[str]]

    @property
    def sentences(self):
        return [sentence for section in self.sections.values() for lines in section for sentence in lines]

    def source(self, heading, paragraph, table):
        parts = []
        for number, (title, paragraphs) in enumerate(self.sections.items()):
            parts += [heading(title), *(paragraph(" ".join(sentences)) for sentences in paragraphs)]
            parts += [table] if number == 1 else []
        return "\n".join(parts)


def run(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def pdflatex(article, columns, folder):
    rows = "".join(" & ".join(row) + r" \\ \hline " for row in article.table)
    table = rf"\begin{{center}}\begin{{tabular}}{{|l|l|r|}}\hline {rows}\end{{tabular}}\end{{center}}"
    body = article.source(lambda title: rf"\section{{{title}}}", lambda text: f"{text}\n", table)
    (folder / "article.tex").write_text(
        rf"\documentclass[{'twocolumn' if columns == 2 else 'onecolumn'}]{{article}}"
        rf"\pagestyle{{myheadings}}\markright{{{HEAD}}}\begin{{document}}{body}\end{{document}}"
    )
    run(folder, "pdflatex", "-interaction=batchmode", "article.tex")


def typst(article, columns, folder):
    import typst

    cells = ", ".join(f"[{cell}]" for row in article.table for cell in row)
    body = article.source(
        lambda title: f"= {title}", lambda text: f"{text}\n", f"#table(columns: 3, {cells})"
    )
    page = f'#set page(columns: {columns}, numbering: "1", header: [{HEAD}])\n#set par(justify: true)\n'
    (folder / "article.pdf").write_bytes(typst.compile((page + body).encode()))


def groff(article, columns, folder):
    rows = "\n".join("\t".join(row) for row in article.table)
    table = f".TS\nallbox;\nl l r.\n{rows}\n.TE"
    body = article.source(lambda title: f".SH\n{title}", lambda text: f".PP\n{text}", table)
    (folder / "article.ms").write_text(f".ds LH {HEAD}\n{'.2C' if columns == 2 else ''}\n{body}\n")
    (folder / "article.pdf").write_bytes(run(folder, "groff", "-t", "-ms", "-Tpdf", "article.ms"))


def libreoffice(article, columns, folder):
    def element(name, text, attributes=""):
        return f"<{name} {attributes}>{text}</{name}>"

    def paragraph(text):
        return element("text:p", html.escape(text), 'text:style-name="Body"')

    def cell(text):
        return element("table:table-cell", element("text:p", text), 'table:style-name="Cell"')

    rows = "".join(element("table:table-row", "".join(map(cell, row))) for row in article.table)
    table = element("table:table", f'<table:table-column table:number-columns-repeated="3"/>{rows}')
    body = article.source(lambda title: element("text:h", title, 'text:style-name="Title"'), paragraph, table)
    spaces = {name: name for name in ("office", "style", "text", "table")} | {"fo": "xsl-fo-compatible"}
    declared = " ".join(
        f'xmlns:{a}="urn:oasis:names:tc:opendocument:xmlns:{b}:1.0"' for a, b in spaces.items()
    )
    (folder / "article.fodt").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
        <office:document {declared} office:mimetype="application/vnd.oasis.opendocument.text">
        <office:automatic-styles>
          <style:style style:name="Body" style:family="paragraph">
            <style:paragraph-properties fo:text-align="justify" fo:margin-bottom="6pt"/></style:style>
          <style:style style:name="Title" style:family="paragraph">
            <style:text-properties fo:font-size="16pt" fo:font-weight="bold"/></style:style>
          <style:style style:name="Cell" style:family="table-cell">
            <style:table-cell-properties fo:border="0.5pt solid #000000" fo:padding="2pt"/></style:style>
          <style:page-layout style:name="Page">
            <style:page-layout-properties fo:margin="2cm">
              <style:columns fo:column-count="{columns}" fo:column-gap="0.6cm"/>
            </style:page-layout-properties></style:page-layout>
        </office:automatic-styles>
        <office:master-styles><style:master-page style:name="Standard" style:page-layout-name="Page">
          <style:footer><text:p>{HEAD}, page <text:page-number/></text:p></style:footer>
        </style:master-page></office:master-styles>
        <office:body><office:text>{body}</office:text></office:body></office:document>""")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    run(folder, "soffice", profile, "--headless", "--convert-to", "pdf", "article.fodt")


def installed():
    """Return the typesetters that this machine has."""
    found = {
        pdflatex: shutil.which("pdflatex"),
        typst: importlib.util.find_spec("typst"),
        groff: shutil.which("gropdf"),
        libreoffice: shutil.which("soffice"),
    }
    return [typesetter for typesetter, is_here in found.items() if is_here]
