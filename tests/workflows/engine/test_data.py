import io
import json

import pytest
from PIL import Image
from pydantic import BaseModel

from comitia import (
    Agent,
    Approval,
    Budget,
    Each,
    From,
    Parallel,
    Pipeline,
    RefusedError,
    Route,
    RunFailedError,
    Squad,
    Step,
    ToolContext,
    ToolError,
    ToolStep,
    Vote,
    deps,
    tool,
)

reader, sorter = Agent("reader", "Read."), Agent("sorter", "Sort.")


class Quote(BaseModel):
    total: int


@tool
def same(value):
    return value


@tool
def pair(left, right):
    return [left, right]


def squad_of(flow, **options):
    return Squad(name="job", flow=flow, **options)


async def failure_of(client, squad, **options):
    with pytest.raises(RunFailedError) as caught:
        await client.run(squad, "Go.", **options)
    return caught.value


@pytest.mark.parametrize("padding", [1, 3_000_000])
async def test_references_reach_every_root_whatever_the_size(comitia, padding):
    left = {"task": From("task"), "who": From("context.user"), "n": [From("steps.first.n")]}
    squad = squad_of(
        Pipeline(
            Step(same, id="first"),
            Step(same, input="never", when=From("input.n > `7`")),
            ToolStep(pair, {"left": left, "right": From("length(input.padding)")}),
            ToolStep(pair, From("{left: input[0], right: input[1]}")),
        )
    )
    async with comitia.serve(squad) as client:
        run = await client.start(
            squad, "Go.", input={"n": 7, "padding": "x" * padding}, context={"user": "u"}
        )
        assert (await run.result()).output == [{"task": "Go.", "who": "u", "n": [7]}, padding]
        history = await (await client.connection.get()).get_workflow_handle(run.workflow_id).fetch_history()
    assert sum(event.ByteSize() for event in history.events) < 100_000


async def test_a_mistake_in_a_condition_never_skips_a_gate(comitia):
    acted = []

    @tool
    def sign(value):
        acted.append(value)

    mistakes = {
        "contains(input.clauses[].rsik, 'high')": "no field 'rsik'",
        "input.amuont == `5`": "Did you mean 'amount'",
        "input.amount > `100`": "to_number",
        "input.clauses": "must be true or false",
        "context.is_new": "no field 'is_new'",
    }
    async with comitia.serve(tools=[sign]) as client:
        for expression, told in mistakes.items():
            squad = squad_of(Pipeline(Approval("Sign?", when=From(expression)), sign))
            for padding in ("", "x" * 9000):
                data = {"clauses": [{"risk": "high"}], "amount": "500", "padding": padding}
                error = await failure_of(client, squad, input=data)
                assert error.kind == "BrokenReference"
                assert error.message.startswith("pipeline/approval")
                assert told in error.message
    assert not acted


async def test_functions_vote_and_merge(comitia, model):
    @tool
    def yes(value) -> dict:
        return {"choice": "yes", "reason": "Long. " * 2000}

    @tool
    def also_yes(value) -> str:
        return "yes"

    @tool
    def join(outputs: dict[str, str]) -> str:
        return " / ".join(outputs.values())

    model.script("sorter", {"choice": "no", "reason": "No."})
    squad = squad_of(Parallel(Vote(yes, also_yes, sorter), same, merge=join))
    async with comitia.serve(squad) as client:
        assert (await client.run(squad, "The task")).output == "yes / The task"


async def test_files_reach_models_and_tools_and_deps_last_as_long_as_the_worker(comitia, model, tmp_path):
    events = []

    @deps
    async def pool():
        events.append("opened")
        yield "the pool"
        events.append("closed")

    @tool
    def copy(text: str, ctx: ToolContext) -> list[str]:
        ctx.save("copies/notes.txt", ctx.files["notes.txt"])
        return [ctx.deps, ctx.context["user"]]

    @tool
    def stray(text: str, ctx: ToolContext) -> None:
        ctx.save("../outside.txt", text)

    Image.new("RGB", (20, 20)).save(picture := io.BytesIO(), "PNG")
    notes = "\ufeffCafé\r\n".encode()
    model.script("reader", "Seen.")
    squad = squad_of(Pipeline(reader, copy), deps=pool)
    async with comitia.serve(squad, tools=[stray]) as client:
        files = [("logo.png", picture.getvalue()), ("notes.txt", notes)]
        run = await client.start(squad, "Look.", files=files, context={"user": "u-4711"})
        assert (await run.result()).output == ["the pool", "u-4711"]
        assert await run.download(tmp_path / "out") == [tmp_path / "out/copies/notes.txt"]
        poor = await client.run(squad, "Look.", files=files, budget=Budget(tokens=600))
        assert (poor.stop_reason, poor.usage.calls) == ("budget_exceeded", 0)
        assert (await failure_of(client, squad_of(stray))).kind == "OutcomeUnknown"
        assert events == ["opened"]
    assert events == ["opened", "closed"]
    assert (tmp_path / "out/copies/notes.txt").read_bytes() == notes
    image, document, _ = model.requests[0].body["messages"][0]["content"]
    assert (image["source"]["media_type"], document["source"]["data"].strip()) == ("image/png", "Café")
    assert "u-4711" not in str(model.requests[0].body)


async def test_an_edit_must_fit_the_schema_and_the_result_is_typed(comitia, model):
    model.script("quoter", {"total": 5})
    squad = squad_of(Pipeline(Agent("quoter", "Quote.", output=Quote), Approval("Send?")), output=Quote)
    untyped = squad_of(same, output=Quote)
    async with comitia.serve(squad, tools=[same]) as client:
        run = await client.start(squad, "Go.")
        await run.wait()
        for edit in ({"total": "many"}, {}, "not JSON"):
            with pytest.raises(RefusedError):
                await run.approve(by="ana", edit=edit)
        await run.approve(by="ana", edit='{"total": 9}')
        assert (await run.result()).output == Quote(total=9)
        assert (await failure_of(client, untyped, input={"sum": 1})).kind == "InvalidOutput"


async def test_a_route_follows_a_reference_or_an_agent(comitia, model):
    cases = {"a": Step(same, input="first"), "true": Step(same, input="second")}
    by_field = squad_of(Each(Route(From("input.kind"), cases, default=same)))
    items = [{"kind": "a", "padding": "x" * 9000}, {"kind": True}, {"kind": "z"}]
    model.script("sorter", {"choice": "a", "reason": "So."})
    async with comitia.serve(by_field) as client:
        result = await client.run(by_field, "Go.", input=items)
        assert [row["output"] for row in result.output] == ["first", "second", {"kind": "z"}]
        assert (await client.run(squad_of(Route(sorter, cases)), "Go.")).output == "first"
        unknown = await failure_of(client, squad_of(Route(From("input.kind"), cases)), input={"kind": "tru"})
        shapeless = await failure_of(client, by_field, input=[{"kind": []}])
    assert (unknown.kind, shapeless.kind) == ("NoRoute", "NoRoute")
    assert "Did you mean 'true'" in unknown.message


async def test_each_keeps_order_and_follows_its_policy_on_failure(comitia):
    @tool
    def picky(value):
        if value == "bad":
            raise ToolError("Not this one.")
        return value

    tolerant = squad_of(Each(picky, on_failure="continue", save="rows.csv"))
    items = ["=1+1", "bad", None, "x" * 9000]
    async with comitia.serve(tolerant) as client:
        run = await client.start(tolerant, "Go.", input=items)
        result = await run.result()
        assert (result.ok, result.stop_reason) == (False, "partial")
        assert [row["item"] for row in result.output] == items
        assert [row["output"] for row in result.output] == ["=1+1", None, None, items[3]]
        assert "Not this one." in result.output[1]["error"]
        assert b"'=1+1,'=1+1,true" in await run.read_file("rows.csv")
        assert (await client.run(tolerant, "Go.", input=[])).output == []
        assert "needs a list" in (await failure_of(client, tolerant, input={"a": 1})).message
        assert "each/2/picky" in (await failure_of(client, squad_of(Each(picky)), input=items)).message
        nested = await client.run(
            squad_of(Each(Each(Step(picky, save="n.txt")))), "Go.", input=[["a"], ["b"]]
        )
    assert [row["output"][0]["output"] for row in nested.output] == ["a", "b"]
    assert [file.name for file in nested.files] == ["n-1-1.txt", "n-2-1.txt"]


async def test_an_each_that_fails_counts_the_item_that_failed_it(comitia):
    @tool
    def picky(value):
        if value == "bad":
            raise ToolError("Not this one.")

    strict = squad_of(Each(picky, concurrency=1))
    async with comitia.serve(strict) as client:
        run = await client.start(strict, "Go.", input=["good", "bad", "never tried"])
        with pytest.raises(RunFailedError):
            await run.result()
        [each] = [step for step in (await run.report()).steps if step.path == "each"]
    assert each.details == {"total": 3, "finished": 1, "not_ok": 1}


async def test_each_is_bounded_and_continues_as_new_part_way(comitia):
    seen = []

    @tool
    async def note(value: int) -> int:
        seen.append(value)
        return -value

    comitia.settings.history_events = 60
    squad = squad_of(Each(Step(note, when=From("input < `12` || input > `195`")), concurrency=3))
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Go.", input=list(range(205)))
        result, report = await run.result(), await run.report()
        last = await (await client.connection.get()).get_workflow_handle(run.workflow_id).describe()
    assert last.run_id != run.run_id
    assert sorted(seen) == [*range(12), *range(196, 205)]
    assert [row["output"] for row in result.output] == [-n if n in seen else n for n in range(205)]
    each, *items = sorted(report.steps, key=lambda step: len(step.path))
    assert each.details == {"total": 205, "finished": 205, "not_ok": 0}
    assert max(sum(o.started_at <= s.started_at < o.ended_at for o in items) for s in items) == 3


async def test_each_keeps_its_items_at_the_budget_and_a_resume_does_the_rest(comitia, model):
    model.always("reader", lambda request: request.last.split()[-2].upper())
    squad = squad_of(Each(reader, concurrency=3, save="rows.json"), budget=Budget(calls=4))
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Go.", input=list("abcdefg"))
        first = await run.result()
        assert json.loads(await run.read_file("rows.json")) == first.output
        resumed = await client.resume(run.run_id, budget=Budget(calls=7))
        second = await resumed.result()
        assert json.loads(await resumed.read_file("rows.json")) == second.output
    assert (first.stop_reason, len(first.output)) == ("budget_exceeded", 4)
    assert all(row["output"] == row["item"].upper() for row in first.output)
    assert [row["output"] for row in second.output] == list("ABCDEFG")
    assert (second.ok, second.usage.calls, len(model.requests)) == (True, 7, 7)
