"""Every shape of request, on every tier: against the scripted model, or with `--live` against the API."""

import io
from dataclasses import dataclass
from pathlib import Path

import pytest
from anthropic import AsyncAnthropic
from PIL import Image
from pydantic import BaseModel

from comitia import Agent, Budget, tool
from comitia.squad.models import TIERS
from comitia.store.calls import ledger
from comitia.testing import Page, Reply, ToolCall
from tests.helpers import squad

# A search can pass its reservation, so five of the fifty cents are held back.
CAP_USD = 0.45
SUM = "What is 17 + 25?"
SAMPLES = Path(__file__).parents[1] / "memory" / "samples"


@dataclass
class Pot:
    usd: float = CAP_USD


@pytest.fixture(scope="session")
def pot():
    return Pot()


@pytest.fixture(params=TIERS)
def ask(request, comitia, model, live_key, pot, monkeypatch):
    """Run one agent, and hold each attempt to what was reserved for it. `replies` are only the double's."""
    reserved, begin = {}, ledger.begin_attempt

    def noted(db, call, number, charge):
        reserved[call.id, number] = charge
        begin(db, call, number, charge)

    monkeypatch.setattr(ledger, "begin_attempt", noted)

    async def run(task, *replies, files=(), instructions="Answer in one short sentence.", **options):
        assert pot.usd > 0, "The cap is spent."
        options = {"tier": request.param, "max_tokens": 1500, "max_turns": 3, **options}
        team = squad(Agent("a", instructions, **options))
        model.script("a", *replies)
        where = (
            {"api_key": live_key.get_secret_value()}
            if live_key
            else {"api_key": "none", "base_url": model.url}
        )
        async with AsyncAnthropic(**where) as api, comitia.serve(team, model_client=api) as client:
            # It is all taken first, so that a run which never reports cannot be spent again.
            left, pot.usd = pot.usd, 0
            handle = await client.start(team, task, files=files, budget=Budget(usd=left))
            try:
                result = await handle.result()
            finally:
                report = await handle.report()
                pot.usd = left - report.run.usage.usd
        if not live_key:
            model.verify()
        assert result.ok, result.stop_reason
        assert "refused_by_api" not in report.steps[0].details
        for attempt in report.calls:
            most, used = reserved[attempt.call_id, attempt.attempt], attempt.usage
            assert used.prompt_tokens <= most.prompt_tokens
            assert used.output_tokens <= most.output_tokens
            assert used.usd <= most.usd
        assert result.usage.usd > 0
        return result

    return run


class Total(BaseModel):
    total: int
    remark: str | None = None


async def test_text_with_an_effort(ask):
    assert "42" in (await ask(SUM, "42", effort="low")).output


async def test_an_enforced_output(ask):
    assert (await ask(SUM, {"total": 42}, output=Total)).output["total"] == 42


async def test_an_output_in_words(ask):
    numbers = {"type": "object", "additionalProperties": {"type": "integer"}}
    result = await ask(f"{SUM} Give it under the key 'total'.", {"total": 42}, output=numbers)
    assert result.output["total"] == 42


async def test_a_translated_tool_with_thinking_and_the_cache(ask):
    @tool
    def pedido(número: int) -> str:
        """Look up the state of an order."""
        return f"Order {número} has the code ZEBRA."

    def looks(request):
        (name,) = request.body["tools"][0]["input_schema"]["properties"]
        return Reply(calls=[ToolCall("pedido", {name: 7})], thinking="Look.", note="Looking.")

    # Long enough to be cached.
    rules = " ".join(f"Shelf {number} holds the orders that end in {number}." for number in range(110))
    result = await ask(
        "Look up order 7, and give its code.", looks, "ZEBRA", tools=[pedido], instructions=rules
    )
    assert "ZEBRA" in result.output
    assert result.usage.cache_read_tokens > 0


async def test_an_image_a_pdf_and_a_text_file(ask, tmp_path):
    Image.new("RGB", (1100, 1100), "red").save(picture := io.BytesIO(), "PNG")
    (tmp_path / "square.png").write_bytes(picture.getvalue())
    (tmp_path / "note.txt").write_text("The code is ZEBRA.")
    files = [tmp_path / "square.png", tmp_path / "note.txt", SAMPLES / "tables.pdf"]
    result = await ask(
        "Give the square's colour, and the note's code.", "Red, and ZEBRA.", files=files, cache=False
    )
    assert "red" in result.output.lower()
    assert "ZEBRA" in result.output


async def test_a_web_search(ask):
    page = Page("https://www.python.org/downloads/", "Download Python", "The latest release. " * 1000)
    task = "Search the web for the latest release of Python, and cite the page."
    result = await ask(
        task, Reply("3.15.", pages=[page]), web_search=1, allowed_domains=["python.org"], cache=False
    )
    assert result.usage.web_searches == 1
    assert result.sources
    assert all("python.org" in source.url for source in result.sources)
