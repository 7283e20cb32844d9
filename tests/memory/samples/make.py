"""Make the sample files again: python -m tests.memory.samples.make

It needs the typesetters of benchmarks/typesetting.py, and openpyxl, python-docx and python-pptx.
"""

import datetime
import io
import itertools
import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.typesetting import Article, installed, run

FOLDER = Path(__file__).parent
WHO = [
    "The first efficient workshop",
    "Nobody in the purchasing department",
    "An international manufacturer of reading lamps",
    "Our representative in Lisbon",
    "A well-known office of architects",
]
DOES = [
    "carefully documented the characteristics of each fitting",
    "asked for a different finish",
    "recommends replacing the transformer every seven years",
    "found the installation instructions difficult",
]
WHEN = [
    "before the autumn catalogue went to the printer",
    "although the measurements were never independently verified",
    "while the warehouse was closed",
    "because several customers had complained about flickering",
    "and nobody has objected since",
]
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{longtable}\begin{document}
\section{Offices}The caf\'e's ``final'' workflow---as we saw---was fine.
\begin{enumerate}\item One thing.\item Another thing.\item A third.\end{enumerate}
\begin{tabular}{lrr}\hline Item&Net&Gross\\\hline Desk lamp&10&12\\Floor lamp&&24\\Sconce&30&36\\\hline
\end{tabular}\par Rules part only the columns below.\par
\begin{tabular}{|l|r|}\hline Name&Age\\\hline Ann&40\\Bob&30\\\hline\end{tabular}\par Cells wrap below.\par
\begin{tabular}{|p{2cm}|p{3cm}|}\hline Term&Meaning\\\hline
A long term of art&A meaning that wraps over some lines of text\\\hline\end{tabular}
\onecolumn\begin{longtable}{|l|r|}\hline Part&Price\\\hline ROWS\end{longtable}\end{document}"""


def article():
    sentences = [f"{' '.join(parts)}." for parts in itertools.product(WHO, DOES, WHEN)]
    random.Random(0).shuffle(sentences)
    paragraphs = [sentences[start : start + 10] for start in range(0, 100, 10)]
    titles = ["Workshops", "Prices", "Fittings", "Catalogues", "Complaints"]
    table = [["Item", "Finish", "Price"], *([f"Lamp L{n}", "matt black", f"{n}9.50"] for n in range(1, 7))]
    return Article({title: paragraphs[2 * n : 2 * n + 2] for n, title in enumerate(titles)}, table)


def make_pdfs(scratch):
    for typesetter in installed():
        typesetter(article(), 2, scratch)
        shutil.copy(scratch / "article.pdf", FOLDER / f"{typesetter.__name__}.pdf")
    rows = "\n".join(rf"P-{n}&{n}.50\\\hline" for n in range(91))
    (scratch / "tables.tex").write_text(PAPER.replace("ROWS", rows))
    run(scratch, "pdflatex", "-interaction=batchmode", "tables.tex")
    shutil.copy(scratch / "tables.pdf", FOLDER)


def make_workbook():
    import openpyxl

    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Prices"
    for row in (["Price list"], [], ["Item", "Since", "VAT", "Code", "Total"]):
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.append(["SKU_1 | 2 * 3", datetime.date(2027, 1, 2), 0.23, "007", "=C4*2"])
    sheet["C4"].number_format = "0%"
    sheet.append(["Filtered out"])
    sheet.row_dimensions[5].hidden = True
    book.create_sheet("Costs").sheet_state = "hidden"
    book.save(FOLDER / "prices.xlsx")


def make_slides_and_letter():
    import docx
    import pptx
    from PIL import Image

    Image.new("RGB", (9, 9)).save(picture := io.BytesIO(), "PNG")
    deck = pptx.Presentation()
    first, second, third = (deck.slides.add_slide(deck.slide_layouts[n]) for n in (1, 6, 6))
    first.shapes.title.text, first.placeholders[1].text = "Plan", "Order SKU_7 today."
    first.notes_slide.notes_text_frame.text = "Say this aloud."
    second.shapes.add_picture(picture, 0, 0)
    third.shapes.add_group_shape().shapes.add_textbox(0, 0, 99, 99).text = "In a group."
    letter = docx.Document()
    letter.sections[0].header.paragraphs[0].text = "Letterhead"
    paragraph = letter.add_paragraph("Order _x_ from C:\\R&D ")
    paragraph.add_run("to").bold = True
    paragraph.add_run("day.")
    for table in (third.shapes.add_table(2, 2, 0, 999, 999, 999).table, letter.add_table(2, 2)):
        for index, text in enumerate(["Item", "Price", "Lamp", "12"]):
            table.cell(*divmod(index, 2)).text = text
    deck.save(FOLDER / "plan.pptx")
    letter.save(FOLDER / "letter.docx")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make_pdfs(Path(folder))
    make_workbook()
    make_slides_and_letter()
