"""`--file` attachments: their types, limits and worst-case cost."""

import io

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from comitia.errors import InputError
from comitia.formats import inspect_attachment


def image(kind, size=(10, 10)):
    saved = io.BytesIO()
    Image.new("L", size).save(saved, kind)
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


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_told_by_its_content(kind):
    attachment = inspect_attachment("wrong.txt", image(kind))
    assert (attachment.kind, attachment.media_type) == ("image", f"image/{kind}")


@pytest.mark.parametrize(("size", "billed"), [((1400, 1400), 2_614), ((4000, 3000), 4_784)])
def test_an_images_bound_is_just_above_its_published_cost(size, billed):
    assert billed < inspect_attachment("a.png", image("png", size)).max_input_tokens <= billed + 200


def test_a_pdfs_bound_covers_each_pages_picture_and_its_compressed_text():
    data = pdf(2, b"a" * 20_000)
    attachment = inspect_attachment("contract", data)
    assert (attachment.kind, attachment.media_type, attachment.pages) == ("pdf", "application/pdf", 2)
    assert attachment.max_input_tokens > 2 * (4_784 + 20_000) > len(data)


def test_text_is_decoded_and_bounded_by_its_bytes():
    attachment = inspect_attachment("notes.pdf", ("语" * 1000).encode("utf-16"))
    assert (attachment.kind, attachment.text) == ("text", "语" * 1000)
    assert attachment.max_input_tokens > 3000


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pdf(601), "601 pages"),
        (lambda: pdf(1, password="secret"), "is encrypted"),
        (lambda: pdf(1, password=""), "is encrypted"),
        (lambda: pdf(1)[:200], "damaged"),
        (lambda: pdf(1) + bytes(23_000_000), "over the limit"),
        (lambda: image("png", (8001, 1)), "8,000 pixels"),
        (lambda: image("png", (500, 500))[:80], "damaged"),
        (lambda: image("png") + bytes(7_500_000), "over the limit"),
        (lambda: image("bmp"), "not a PDF"),
        (lambda: b"a" * 4_000_001, "over the limit"),
        (lambda: b"", "empty"),
    ],
)
def test_what_claude_cannot_take_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        inspect_attachment("file", make())
