"""The scripted model refuses the images and documents that the API does."""

import base64

import pytest

from comitia.testing.rules import BrokenRuleError, checked_prompt
from tests.samples import image, pdf


def block(data, media_type):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image" if media_type.startswith("image") else "document", "source": source}


def png(width=10):
    return block(image("png", (width, 1)), "image/png")


def document(pages, **options):
    return block(pdf(pages, **options), "application/pdf")


def check(blocks, model="claude-sonnet-5-6"):
    """Send the first block from the user, and the rest as a tool's result."""
    messages = [
        {"role": "user", "content": blocks[:1]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": blocks[1:]}]},
    ]
    return checked_prompt({"model": model, "max_tokens": 9, "messages": messages}, ())


@pytest.mark.parametrize(
    ("allowed", "refused", "problem"),
    [
        (lambda: [png(8000)], lambda: [png(8001)], "over 8000 pixels"),
        (lambda: [png(2001)] * 20, lambda: [png(2001), *[png()] * 20], "over 2000 pixels"),
        (lambda: [png()] * 600, lambda: [png()] * 601, "at most 600"),
        (lambda: [document(300)] * 2, lambda: [document(350)] * 2, "at most 600"),
        (lambda: [document(1)], lambda: [document(1, password="x")], "password"),
        (lambda: [png()], lambda: [block(image("jpeg"), "image/png")], "it is image/jpeg"),
        (lambda: [png()], lambda: [block(image("bmp"), "image/bmp")], "must be one of"),
        (lambda: [png()], lambda: [block(bytes(8_000_000), "image/png")], "over 10 MB"),
        (lambda: [png()], lambda: [block(bytes(7_000_000), "image/png")] * 4, "over 32 MB"),
    ],
)
def test_a_limit_holds_for_the_whole_request(allowed, refused, problem):
    assert check(allowed()).tokens
    with pytest.raises(BrokenRuleError, match=problem):
        check(refused())


def test_a_model_with_a_small_window_takes_fewer_pages():
    assert check([document(101)]).tokens
    with pytest.raises(BrokenRuleError, match="at most 100"):
        check([document(101)], "claude-haiku-4-5")
