"""Files that tools return and read, and the API's limits on the files of a whole request."""

import base64
import io
import json
from datetime import timedelta

import pytest
from PIL import Image
from pydantic import BaseModel
from sqlalchemy import select

from comitia import (
    Agent,
    Approval,
    Budget,
    File,
    InputError,
    Parallel,
    Pipeline,
    Price,
    RunFailedError,
    Step,
    Swarm,
    ToolContext,
    tool,
)
from comitia.store.records import retention
from comitia.testing import Reply, ToolCall, call
from tests.helpers import finish, gates, histories, squad
from tests.samples import image, pdf

CHART = image("png", (300, 200), shade=7)
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png"}}
BLOCK["source"]["data"] = base64.b64encode(CHART).decode()
SMALL_WINDOW = {"claude-haiku-4-5": Price(input=1, output=5, context_window=200_000)}


class Report(BaseModel):
    title: str
    chart: File


@tool
def draw() -> File:
    return File("chart.png", CHART)


@tool
def sizes(text: str, ctx: ToolContext) -> dict[str, int]:
    return {name: len(content) for name, content in ctx.files.items()}


def thinks(*calls):
    return Reply(calls=[ToolCall(*one) for one in calls], thinking="Let me see.")


def shown(request, kind="image"):
    """Return the content of each image or PDF in a request."""
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    blocks += [b for r in request.tool_results if isinstance(r["content"], list) for b in r["content"]]
    sources = [block["source"] for block in blocks if block["type"] == kind]
    return [base64.b64decode(source["data"]) for source in sources if source["type"] == "base64"]


def clerk(*tools, **options):
    return Agent("clerk", "Help.", tools=tools, **options)


@pytest.mark.usefixtures("any_history")
async def test_an_agent_sees_a_file_however_its_tool_returns_it_and_no_row_holds_the_bytes(comitia, model):
    forms = [
        File("a.png", CHART),
        ["Here it is.", File("b.png", CHART)],
        {"charts": (File("c.png", CHART),)},
        Report(title="Sales", chart=File("d.png", CHART)),
        BLOCK,
        [{"type": "text", "text": "As a block."}, BLOCK],
        [File("e.pdf", pdf(2)), File("f.xlsx", b"PK\0"), File("g.csv", "é,1"), File("h.png", CHART[:60])],
    ]

    @tool
    def give(form: int):
        return forms[form]

    model.script(
        "clerk", thinks(*[("give", {"form": n}) for n in range(len(forms))]), thinks(("draw", {})), "Seen."
    )
    team = squad(clerk(give, draw))
    async with comitia.serve(team) as client:
        run = await client.start(team, "Look.")
        result = await run.result()
        assert await run.read_file("f.xlsx") == b"PK\0"
        recorded = [e.SerializeToString() for h in await histories(client, run) for e in h.events]
        with client.store.reading() as db:
            recorded += [str(db.execute(select(table)).all()).encode() for table in retention.all_tables()]
    model.verify()
    last = model.requests[-1]
    assert (shown(last), shown(last, "document")) == ([CHART] * 7, [pdf(2)])
    assert all(words in last.text for words in ("Here it is.\n[File b.png", "As a block.\n[File", "é,1"))
    assert "f.xlsx (3 bytes). It is not shown" in last.text and "h.png is a damaged image" in last.text
    assert len(result.files) == 10
    assert not any(base64.b64encode(CHART)[:60] in piece or b"IHDR" in piece for piece in recorded)


async def test_an_image_is_reserved_before_it_is_sent(comitia, model):
    @tool
    def many() -> list[File]:
        return [File(f"{n}.png", image("png", shade=n)) for n in range(10)]

    model.script("clerk", call("many"), "Seen.")
    team = squad(clerk(many, max_tokens=300))
    async with comitia.serve(team) as client:
        poor = await client.run(team, "Look.", budget=Budget(tokens=9000))
        assert (poor.stop_reason, poor.usage.calls) == ("budget_exceeded", 1)
        rich = await (await client.resume(poor.run_id, budget=Budget(tokens=30_000))).result()
    assert (rich.output, len(shown(model.requests[-1])), len(rich.files)) == ("Seen.", 10, 10)
    assert rich.usage.tokens <= 30_000


async def test_a_step_hands_its_file_to_an_agent_and_to_a_tool_after_a_resume(comitia, model):
    @tool
    def report(task: str) -> Report:
        return Report(title="Sales", chart=File("report.png", CHART))

    @tool
    def chart(task: str) -> list[File]:
        return [File(f"{n}.png", image("png", shade=n)) for n in range(25)]

    @tool
    def measure(text: str, ctx: ToolContext) -> dict[str, int]:
        return sizes(text, ctx)

    model.script("clerk", "Two charts.")
    team = squad(Pipeline(Parallel(report, chart), Step(clerk(), save="notes.txt"), measure))
    async with comitia.serve(team) as client:
        poor = await client.run(team, "Look.", files=[("in.bin", b"\0")], budget=Budget(tokens=1000))
        assert poor.stop_reason == "budget_exceeded"
        result = await (await client.resume(poor.run_id, budget=Budget(tokens=90_000))).result()
    assert shown(model.requests[0]) == [CHART, *(image("png", shade=n) for n in range(25))]
    assert result.output == {
        "in.bin": 1,
        "report.png": len(CHART),
        **{f"{n}.png": len(image("png", shade=n)) for n in range(25)},
        "notes.txt": 11,
    }


async def test_a_typed_file_passes_through_gates_by_name_and_its_content_is_in_ctx_files(comitia):
    @tool
    def report(task: str) -> Report:
        return Report(title="Sales", chart=File("report.png", CHART))

    @tool(approval=True)
    def publish(report: Report, ctx: ToolContext) -> Report:
        assert ctx.files[report.chart.name] == CHART
        return report

    team = squad(Pipeline(report, Approval("Good?"), publish), output=Report)
    async with comitia.serve(team) as client:
        run = await client.start(team, "Report.")
        await gates(run)
        await run.approve(by="ana")
        [gate] = (await run.wait()).pending_approvals
        assert gate.subject["report"]["chart"] == File("report.png", CHART).description
        await run.approve(by="ana")
        chart = (await run.result()).output.chart
    assert chart == File("report.png", CHART)
    with pytest.raises(InputError, match="read_file"):
        _ = chart.content


async def test_tools_get_any_upload_and_the_model_is_told_the_names_of_what_it_is_not_shown(comitia, model):
    files = {
        "book.xlsx": b"PK\3\4\0",
        "big.csv": b"a,b\n" * 1_250_000,
        "long.csv": b"a,b\n" * 500_000,
        "latin.csv": "é".encode("latin-1") * 5,
        "empty.txt": b"",
        "locked.pdf": pdf(1, password="x"),
        "one.pdf": pdf(350),
        "two.pdf": pdf(350, b"a"),
        "cafe\u0301.txt": b"Readable.",
    }

    @tool
    def size(name: str, ctx: ToolContext) -> int:
        return len(ctx.files[name])

    model.script("clerk", thinks(*[("size", {"name": n.replace("e\u0301", "é")}) for n in files]), "Done.")
    _, report = await finish(comitia, squad(clerk(size)), files=files.items(), budget=Budget(usd=50))
    first, last = model.requests
    assert [int(result["content"]) for result in last.tool_results] == [len(data) for data in files.values()]
    unshown = [name for name in files if f"can read {name} (" in first.text]
    assert unshown == [name for name in files if name not in ("one.pdf", "cafe\u0301.txt")]
    assert (shown(first, "document"), "Readable." in first.text) == ([files["one.pdf"]], True)
    assert report.steps[-1].details["files_not_shown"] == unshown


async def test_a_file_that_nobody_could_read_is_refused_before_any_spending(comitia, model):
    team, small = squad(clerk()), squad(clerk(model="claude-haiku-4-5"), prices=SMALL_WINDOW)
    async with comitia.serve(team) as client:
        with pytest.raises(InputError, match=r"not a PDF.* ctx\.files"):
            await client.start(team, "Look.", files=[("book.xlsx", b"PK\0")])
        with pytest.raises(InputError, match="over the limit of 100 MB"):
            await client.start(team, "Look.", files=[("huge.bin", bytes(100_000_001))])
        with pytest.raises(RunFailedError, match=r"no room for b\.pdf: a request takes 600 .* have 700"):
            await client.run(team, "Look.", files=[("a.pdf", pdf(350)), ("b.pdf", pdf(350))])
        with pytest.raises(RunFailedError, match=r"200,000 tokens takes 100 "):
            await client.run(small, "Look.", files=[("a.pdf", pdf(101))])
    assert model.requests == []


async def test_many_large_uploads_are_scaled_and_the_copies_outlive_a_prune(comitia, model):
    files = [(f"{n}.png", image("png", (2560, 144), n)) for n in range(21)]
    model.always("clerk", "Seen.")
    team = squad(clerk())
    async with comitia.serve(team) as client:
        await client.run(team, "Look.", files=files[:20])
        poor = await client.run(team, "Look.", files=files, budget=Budget(tokens=1000))
        with client.store.reading() as db:
            assert {file.sha256 for file in client.store.artifacts.listing()} == retention.needed_files(
                db, None
            )
        await (await client.resume(poor.run_id, budget=Budget(tokens=200_000))).result()
        assert retention.prune(client.store, timedelta(0)).files == 42
    few, many = model.requests
    assert shown(few) == [data for _, data in files[:20]]
    assert [Image.open(io.BytesIO(data)).width for data in shown(many)] == [2000] * 21


async def test_images_added_over_many_turns_stay_within_the_limits_and_the_latest_are_seen(comitia, model):
    @tool
    def shoot(turn: int) -> list[File]:
        return [File(f"{n}.png", image("png", (2100 if n == 0 else 9, 9), 18 * turn + n)) for n in range(18)]

    model.script("clerk", *[thinks(("shoot", {"turn": turn})) for turn in range(7)], "Done.")
    model.script("summariser", "Five rounds were taken.")
    team = squad(clerk(shoot, model="claude-haiku-4-5"), prices=SMALL_WINDOW, budget=Budget(usd=50))
    result, _ = await finish(comitia, team, files=[("wide.png", image("png", (2560, 9)))])
    requests = model.requests_of("clerk")
    assert result.output == "Done."
    assert [len(shown(request)) for request in requests] == [1, 19, 37, 55, 73, 91, 19, 37]
    assert shown(requests[6])[-1] == image("png", (9, 9), 18 * 5 + 17)


async def test_a_handoff_names_the_files_that_the_first_agent_saw(comitia, model):
    model.script("clerk", thinks(("draw", {})), call("handoff_to_boss", reason="Yours."))
    model.script("boss", "Fine.")
    first = clerk(draw)
    team = squad(Swarm(first, {first: [Agent("boss", "Decide.")]}))
    await finish(comitia, team)
    told = model.requests_of("boss")[0]
    assert "[File chart.png" in told.text and not shown(told)


def read_on(request):
    note = request.tool_results[-1]["content"].rpartition("\n")[2]
    return call("comitia_read_result", **json.loads(note[note.index("{") : -2])) if "{" in note else "Read."


@pytest.mark.usefixtures("any_history")
async def test_a_long_result_is_read_page_by_page_and_the_tool_runs_once(comitia, model):
    text, runs = "".join(f"{n} 语é😀\n" for n in range(300)), []

    @tool(max_result_tokens=500)
    def fetch() -> str:
        runs.append(1)
        return text

    model.script("clerk", thinks(("fetch", {})))
    model.always("clerk", read_on)
    _, report = await finish(comitia, squad(clerk(fetch)))
    pages = [result["content"] for result in model.requests[-1].tool_results]
    assert "".join(page.rpartition("\n")[0] for page in pages) == text == report.tool_calls[0].result
    assert (len(pages), len(runs)) == (4, 1) and max(len(page.encode()) for page in pages) <= 1500
    offered = {tuple(tool["name"] for tool in request.body["tools"]) for request in model.requests}
    assert (offered, model.requests[0].tools) == ({("fetch", "comitia_read_result")}, ["fetch"])


async def test_a_result_is_bounded_by_default_but_never_as_a_steps_output(comitia, model):
    page = "word " * 280_000 + "The needle."

    @tool
    def fetch(url: str = "") -> str:
        return page

    def ask_badly_and_well(request):
        name = read_on(request).calls[0].arguments["id"]
        asked = [{"find": "needle"}, {"find": "hay"}, {"start": -1}, {"start": 10**7}, {"id": "\0"}]
        return thinks(*[("comitia_read_result", {"id": name} | one) for one in asked])

    model.script("clerk", call("fetch"), ask_badly_and_well, "Found.")
    result, _ = await finish(comitia, squad(Pipeline(clerk(fetch), fetch)))
    first, found, *mistakes = model.requests[-1].tool_results
    assert 70_000 < len(first["content"]) <= 75_000
    assert found["content"].endswith("The needle.\n[Characters 1399804 to 1400011 of 1400011. The end.]")
    assert [mistake["is_error"] for mistake in mistakes] == [True] * 4
    assert result.output == page

    model.script("clerk", call("fetch"), "Found.")
    await finish(comitia, squad(clerk(tool(fetch, max_result_tokens=None))))
    assert (len(model.requests[-1].body["tools"]), model.requests[-1].last) == (1, page)
