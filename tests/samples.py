"""Small images and PDFs, made on demand."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def image(kind, size=(10, 10), shade=0):
    saved = io.BytesIO()
    Image.new("L", size, shade).save(saved, kind)
    return saved.getvalue()


def named(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf(pages, text=b"", password=None):
    writer = PdfWriter()
    for _ in range(pages):
        page = writer.add_blank_page(100, 100)
        font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page.update(named(Resources=named(Font=named(F=font))))
        content = StreamObject()
        content.set_data(b"BT /F 1 Tf (%b) Tj ET" % text)
        page.replace_contents(content.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner")
    saved = io.BytesIO()
    writer.write(saved)
    return saved.getvalue()
