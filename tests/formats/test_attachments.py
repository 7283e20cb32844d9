"""`--file` attachments: their types, limits and worst-case cost."""

import io

import pytest
from PIL import Image

from comitia.errors import InputError
from comitia.formats import inspect_attachment
from comitia.formats.attachments import scaled_image
from tests.samples import image, pdf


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


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("png", "RGBA"),
        ("png", "P"),
        ("png", "1"),
        ("png", "I;16"),
        ("jpeg", "CMYK"),
        ("gif", "P"),
        ("webp", "RGB"),
    ],
)
def test_a_large_image_is_scaled_and_keeps_its_shade(kind, mode):
    original = Image.new("RGB", (8100, 81), "white" if mode == "1" else (102, 102, 102)).convert(mode)
    original = Image.new(mode, original.size, 102 * 257) if mode == "I;16" else original
    original.save(saved := io.BytesIO(), kind)
    copy = Image.open(io.BytesIO(scaled_image(saved.getvalue())))
    assert copy.size == (2000, 20)
    assert copy.convert("L").getpixel((9, 9)) == pytest.approx(255 if mode == "1" else 102, abs=3)


def test_a_photo_is_scaled_upright_and_a_small_or_damaged_image_is_left_alone():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4000, 100)).save(saved := io.BytesIO(), "jpeg", exif=exif)
    assert Image.open(io.BytesIO(scaled_image(saved.getvalue()))).size == (50, 2000)
    assert scaled_image(image("png", (2000, 5))) is scaled_image(image("png", (3000, 500))[:80]) is None
