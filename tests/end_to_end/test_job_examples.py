import base64
import csv
import io
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from comitia import Budget, load_squad
from comitia.formats import read_input
from comitia.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return load_squad(EXAMPLES / name / "squad.yaml")


@pytest.mark.parametrize(
    ("risk", "answer", "reason"), [("high", "y", "done"), ("high", "n", "rejected"), ("medium", None, "done")]
)
async def test_a_contract_needs_a_lawyer_only_for_a_high_risk(comitia, model, risk, answer, reason):
    squad, pdf = example("contract-review"), EXAMPLES / "contract-review/contract.pdf"
    review = runpy.run_path(str(EXAMPLES / "contract-review/review.py"))["review"]
    clauses = [{"number": "1", "text": "Hosting. " * 600}, {"number": "3", "text": "Liable without limit."}]
    model.script("extractor", {"title": "Hosting Agreement", "clauses": clauses})
    model.always("rater", lambda r: {"risk": risk if "without limit" in r.last else "low", "reason": "So."})
    asked = []
    async with comitia.serve(squad) as client:
        result = await review(client, squad, pdf, lambda question: asked.append(question) or answer)
    model.verify()
    assert (result.stop_reason, len(asked)) == (reason, int(risk == "high"))
    document = model.requests_of("extractor")[0].body["messages"][0]["content"][0]
    assert base64.b64decode(document["source"]["data"]) == pdf.read_bytes()
    assert not any("document" in str(request.body) for request in model.requests_of("rater"))
    assert [file.name for file in result.files] == (["report.json"] if result.ok else [])
    if result.ok:
        assert isinstance(result.output, squad.code.models["ContractReport"])
        assert [(c.text, c.risk) for c in result.output.clauses] == [
            (clauses[0]["text"], "low"),
            (clauses[1]["text"], risk),
        ]


async def test_refunds_are_for_the_signed_in_customer_and_large_ones_wait(
    comitia, model, tmp_path, monkeypatch
):
    def refunds():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
            return db.execute("SELECT order_id, cents FROM refunds ORDER BY cents").fetchall()

    monkeypatch.setenv("REFUNDS_DATABASE", str(tmp_path / "shop.db"))
    model.script(
        "clerk",
        call("list_my_orders"),
        call("refund_order", order_id="B-1", cents=500),
        call("refund_order", order_id="A-2", cents=10_000),
        call("refund_order", order_id="A-2", cents=38_000),
        "Refunded.",
    )
    async with comitia.serve(squad := example("refunds")) as client:
        run = await client.start(squad, "My desk is broken.", context={"customer_id": "c-100"})
        [gate] = (await run.wait()).pending_approvals
        assert gate.subject == {"order_id": "A-2", "cents": 38_000}
        assert refunds() == [("A-2", 10_000)]
        await run.approve(by="ana")
        assert (await run.result()).output == "Refunded."
        assert len(await client.list(context={"customer_id": "c-100"})) == 1
        assert not await client.list(context={"customer_id": "c-200"})
    assert refunds() == [("A-2", 10_000), ("A-2", 38_000)]
    last = model.requests[-1]
    assert "Standing desk" in last.text
    assert "Office chair" not in last.text
    assert "has no order B-1" in last.text
    assert "c-100" not in str(last.body)


async def test_a_campaign_publishes_exactly_the_approved_bytes(comitia, model, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_OUTBOX", str(tmp_path / "outbox"))
    model.script("copywriter", "# Faster\n\n" + "Exports fly. " * 500)
    model.always("*", lambda request: f"For {request.agent}")
    async with comitia.serve(squad := example("campaign")) as client:
        run = await client.start(squad, "Announce it.")
        [gate] = (await run.wait()).pending_approvals
        assert not (tmp_path / "outbox").exists()
        approved = gate.subject | {"microblog": '  Café {fast} "now"\r\n🚀 '}
        await run.approve(by="ana", edit=approved)
        assert (await run.result()).ok
        await run.download(tmp_path / "kept")
    expected = {f"{channel}.md": text.encode() for channel, text in approved.items()}
    assert expected["linkedin.md"] == b"For linkedin"
    assert {path.name: path.read_bytes() for path in tmp_path.glob("outbox/*/*")} == expected
    assert {path.name: path.read_bytes() for path in tmp_path.glob("kept/*.md")} == expected
    assert read_input(tmp_path / "kept/approved.json") == approved


async def test_a_coder_is_reviewed_by_its_tests(comitia, model):
    naive = "import re\ndef slugify(t):\n    return '-'.join(re.findall('[a-z0-9]+', t.lower()))\n"
    plain = "unicodedata.normalize('NFKD', t).encode('ascii', 'ignore').decode().lower()"
    good = "import unicodedata\n" + naive.replace("t.lower()", plain)
    model.script("programmer", {"source": "raise SystemExit"}, {"source": naive}, {"source": good})
    async with comitia.serve(squad := example("coder")) as client:
        run = await client.start(squad, "Write slugify.")
        assert (await run.result()).ok
        assert await run.read_file("solution.py") == good.encode()
    model.verify()
    assert "FAIL: test_accents_are_dropped" in model.requests[2].last


async def test_tickets_are_classified_by_majority_into_a_csv(comitia, model):
    def choose(request):
        is_billing = "Charged" in request.last or request.agent == "by_team"
        return {"choice": "billing" if is_billing else "bug", "reason": "So."}

    model.always("*", choose)
    tickets = read_input(EXAMPLES / "tickets/tickets.csv")
    async with comitia.serve(squad := example("tickets")) as client:
        run = await client.start(squad, "Classify.", input=tickets)
        result = await run.result()
        rows = list(csv.DictReader(io.StringIO((await run.read_file("classified.csv")).decode("utf-8-sig"))))
        capped = await client.run(squad, "Classify.", input=tickets * 10, budget=Budget(usd=0.0008))
    assert (result.ok, result.usage.calls) == (True, 15)
    assert [row["output"] for row in rows] == ["billing", "bug", "bug", "bug", "bug"]
    assert [{name: row[name] for name in tickets[0]} for row in rows] == tickets
    assert capped.stop_reason == "budget_exceeded"
    assert 0 < capped.usage.usd <= 0.0008


async def test_every_job_can_be_rehearsed_on_one_worker(comitia, model):
    squads = [example(name) for name in ("contract-review", "refunds", "campaign", "coder", "tickets")]
    async with comitia.serve(*squads) as client:
        for squad in squads:
            data = read_input(EXAMPLES / "tickets/tickets.csv")[:1] if squad.name == "tickets" else None
            run = await client.start(squad, "Try it.", input=data, rehearse=True)
            async for gate in run.approvals():
                await run.approve(gate.id, by="ana")
            assert (await run.result()).ok, squad.name
    assert not model.requests


async def test_an_analyst_reads_a_workbook_sees_its_chart_and_delivers_it(comitia, model, tmp_path):
    squad, growth = example("analyst"), {"North": 20, "South": 76, "East": -13, "West": 16}
    model.script(
        "analyst",
        call("read_workbook", file="sales.xlsx"),
        call("draw_bars", title="Growth", bars=growth),
        call("draw_bars", title="Growth from Q1 to Q4", bars=growth),
        "South grew most. ![Growth](chart.png)",
    )
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Which region grew most?", files=[EXAMPLES / "analyst/sales.xlsx"])
        assert (await run.result()).ok
        await run.download(tmp_path / "out")
    model.verify()
    assert "sales.xlsx" in model.requests[0].text
    table, *charts = model.requests[-1].tool_results
    assert "South,95,110,134,171" in table["content"]
    first, second = (base64.b64decode(chart["content"][1]["source"]["data"]) for chart in charts)
    assert first != second == (tmp_path / "out/chart.png").read_bytes()
    assert (tmp_path / "out/report.md").read_text().startswith("South grew most.")
