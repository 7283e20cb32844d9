"""No mistake in a flow's code wedges a run, stops its worker or passes a gate."""

import asyncio
import contextlib
import inspect
import random
import re
import sys
import threading
import time

import pytest

from comitia import (
    Flow,
    RejectedError,
    RunFailedError,
    StepError,
    Vote,
    flow,
    tool,
)
from comitia.activities.flows import steps
from tests.helpers import agents, gates, squad
from tests.processes import eventually

acts = []
unblocked = threading.Event()


@pytest.fixture(autouse=True)
def no_acts():
    acts.clear()


@tool(approval=True)
def pay(amount: object) -> str:
    acts.append(amount)
    return "paid"


@tool
def note(text: object) -> object:
    acts.append(text)
    return text


@tool
def echo(value: object) -> object:
    return value


# Each marks the line that its error must name, with words that the error must hold.
async def raises(run):
    return {}[await run.step(echo, "key")]  # raised KeyError: 'key'. Mend it.


async def exits(run):
    sys.exit(3)  # raised SystemExit


async def spins(run):
    while True: pass  # without awaiting a step  # fmt: skip  # noqa: E701


async def spins_and_swallows(run):
    while True:
        try:
            while True:
                try:
                    while True: pass  # End its loop  # fmt: skip  # noqa: E701
                except:  # noqa: E722
                    pass
        except:  # noqa: E722
            pass


async def blocks(run):
    unblocked.wait()  # blocking work in a tool


async def sleeps(run):
    with contextlib.suppress(BaseException):
        await asyncio.sleep(1)  # use run.sleep
    await run.step(note, "went on")


async def yields(run):
    await asyncio.sleep(0)  # Put that work in a tool


async def gathers(run):
    await asyncio.gather(run.step(echo, 1), run.step(echo, 2))  # run.gather


async def calls_a_tool(run):
    while True:
        with contextlib.suppress(BaseException):
            pay(5)  # would pass its gate


async def forgets_to_await(run):
    run.approve("Pay?")  # Put `await` before it
    await run.step(note, "went on")


async def trusts_an_unawaited_approval(run):
    approved = run.approve("Pay?")  # takes a step for its result
    if approved:
        await run.step(note, "went on")


async def prints_an_unawaited_step(run):
    draft = run.step(echo, "Draft")  # takes a step for its result
    await run.step(note, f"Post: {draft}")


async def reads_an_unawaited_step(run):
    verdict = run.step(echo, "Draft")
    return verdict.approved  # takes a step for its result


async def misspells(run):
    with contextlib.suppress(BaseException):
        await run.step("ecko")  # Did you mean 'echo'?


async def passes_an_object(run):
    await run.step(echo, object())  # Use JSON or pydantic models


async def gives_a_list(run):
    await run.gather([run.step(echo, 1)])  # Write *steps


async def gives_no_duration(run):
    await run.sleep("soon")  # Write it like 90s


async def finds_no_approver(run):
    await run.approve("Pay?", approvers=[])  # found no approvers


async def looks_up_no_approver(run):
    await run.approve("Pay?", approvers=run.context.get("manager"))  # found no approvers


async def looks_up_nobody_to_ask(run):
    await run.ask("When?", people=[run.context.get("requester", "")])  # found nobody to ask


async def loops_over_steps(run):
    while True:
        await run.sleep(0)  # which is the limit


MISTAKES = [raises, exits, spins, spins_and_swallows, blocks, sleeps, yields, gathers, calls_a_tool]
MISTAKES += [forgets_to_await, misspells, passes_an_object, gives_a_list, gives_no_duration]
MISTAKES += [finds_no_approver, looks_up_no_approver, looks_up_nobody_to_ask, loops_over_steps]
MISTAKES += [trusts_an_unawaited_approval, prints_an_unawaited_step, reads_an_unawaited_step]


def marked(function):
    lines, first = inspect.getsourcelines(function)
    marks = (
        (number, re.search(r"  # (?!noqa)(.*?)(?:  #|$)", line)) for number, line in enumerate(lines, first)
    )
    return next((number, mark[1]) for number, mark in marks if mark)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_each_mistake_names_its_flow_its_line_and_its_remedy(comitia, monkeypatch):
    monkeypatch.setattr(steps, "MAX_FLOW_STEPS", 5)
    stuck = (spins, spins_and_swallows, blocks)
    flows = [flow(one, uses=[pay, note, echo], timeout=0.5 if one in stuck else "1m") for one in MISTAKES]
    async with comitia.serve(tools=flows) as client:
        for function in MISTAKES:
            with pytest.raises(RunFailedError) as failed:
                await client.run(squad(function.__name__), "Go")
            line, words = marked(function)
            assert failed.value.kind == "FlowFailed"
            assert f"The flow '{function.__name__}' (test_mistakes.py, line {line})" in failed.value.message
            assert words in failed.value.message
            assert ("awaits something" in failed.value.message) == (function in (sleeps, yields, gathers))
        assert (await client.run(squad(echo), "Still here")).output == "Still here"
    unblocked.set()

    def is_any_at_work():
        frames = sys._current_frames()
        running = [frames.get(one.ident) for one in threading.enumerate() if one.name == "comitia-flow"]
        return any(frame and frame.f_code.co_name != "park" for frame in running)

    await eventually(lambda: not is_any_at_work())
    assert acts == []


async def bare(run):
    try:  # noqa: SIM105
        await run.approve("Draft")
    except:  # noqa: E722
        pass
    return await run.step(note, "published")


async def broad(run):
    try:
        await run.step(pay, 5)
    except Exception:
        return "Paid, surely."


async def named_too_far_out(run):
    try:
        with contextlib.suppress(Exception):
            await run.approve("Draft")
        return await run.step(note, "published")
    except RejectedError:
        return "Never reached."


async def lastly(run):
    try:
        await run.approve("Draft")
    finally:
        await run.step(note, "published")


async def raced(run):
    await run.race(run.approve("Draft"), run.event("never"))


async def gathered(run):
    await run.gather(run.approve("Draft"), return_exceptions=True)
    return await run.step(note, "published")


async def hidden_behind_a_fault(run):
    try:
        await run.approve("Draft")
    except Exception:
        raise StepError("It abstains.") from None


async def suppressed_by_name(run):
    with contextlib.suppress(RejectedError):
        await run.approve("Draft")
    return "yes"


async def test_only_code_that_names_a_no_goes_on_past_it(comitia):
    functions = [bare, broad, named_too_far_out, lastly, raced, gathered, hidden_behind_a_fault]
    flows = [flow(one, uses=[pay, note]) for one in (*functions, suppressed_by_name)]

    async def rejected(client, function):
        voters = Vote(function.name, echo, choices=["yes", "no"], quorum=1, input="yes")
        run = await client.start(squad(voters), "Go")
        await gates(run)
        await run.reject(by="ana")
        remarks = [step.details.get("remark") for step in (await run.result() and await run.report()).steps]
        return (await run.result()).stop_reason, "".join(filter(None, remarks))

    async with comitia.serve(tools=[*flows, echo]) as client:
        ends = await asyncio.gather(*(rejected(client, function) for function in flows))
    assert ([reason for reason, _ in ends], acts) == ([*["rejected"] * len(functions), "done"], [])
    assert f"line {bare.__code__.co_firstlineno + 3}) went on from a person's no" in ends[0][1]


async def test_a_retry_loop_does_not_repeat_an_act_of_unknown_outcome(comitia):
    @tool
    def charge(amount: int) -> str:
        acts.append(amount)
        assert len(acts) > 1, "The bank did not answer."
        return "charged"

    @flow(uses=[charge])
    async def insistent(run: Flow):
        while True:
            with contextlib.suppress(StepError):
                return await run.step(charge, 5)

    async with comitia.serve(squad(insistent)) as client:
        run = await client.start("test", "Go")
        with pytest.raises(RunFailedError, match=r"(?s)OutcomeUnknown.*could repeat the act"):
            await run.result()
        resumed = await client.resume(run.run_id)
        assert ("may have acted" in (await gates(resumed))[0].prompt, acts) == (True, [5])
        await resumed.approve(by="ana")
        assert (await resumed.result()).output == "charged"


async def test_chance_and_clocks_fail_by_name_or_do_no_harm(comitia):
    @flow(uses=[note])
    async def fickle(run: Flow, source: str):
        await run.sleep(random.random() / 100)
        value = time.time() if source == "clock" else random.random()
        return await run.step(note, value, key="once" if source == "keyed" else None)

    async with comitia.serve(squad(fickle)) as client:
        with pytest.raises(RunFailedError, match="FlowChanged"):
            await client.run("test", "clock", rehearse=True)
        comitia.settings.cached_runs = 0
        for source in ("clock", "chance"):
            with pytest.raises(
                RunFailedError, match=r"'fickle' \(test_mistakes.py, line \d+\).*2/note.*run.now"
            ):
                await client.run("test", source)
        assert (await client.run("test", "keyed")).output == acts[-1]
    assert len(acts) == 3


async def test_edited_code_carries_on_or_fails_by_name_and_a_resume_pays_for_the_change(comitia, model):
    writer, editor = agents("writer editor")

    def deployed(*, before=(), after=()):
        @flow(uses=[writer, editor, note], name="post")
        async def post(run: Flow):
            for words in before:
                await run.step(editor, words)
            draft = await run.step(note, await run.step(writer, "Write"))
            await run.event("go")
            return [draft, *[await run.step(editor, words) for words in after]]

        return comitia.serve(squad(post))

    model.script("writer", "Draft", "Draft")
    model.script("editor", "Polished", "Planned")
    async with deployed() as client:
        ids = [(await client.start("test", "Go")).run_id for _ in range(2)]
        for id in ids:
            await (await client.handle(id)).wait()
    async with deployed(after=["Polish"]) as client:
        await (run := await client.handle(ids[0])).send("go")
        assert (await run.result()).output == ["Draft", "Polished"]
    async with deployed(before=["Plan"]) as client:
        await (run := await client.handle(ids[1])).send("go")
        with pytest.raises(RunFailedError, match=r"FlowChanged.*'post'.*1/writer, and asks for 'editor'"):
            await run.result()
        resumed = await client.resume(run.run_id)
        assert (await resumed.result()).output == ["Draft"]
        steps = [(step.path, step.reused) for step in (await resumed.report()).steps[1:]]
    model.verify()
    assert steps == [
        ("post/4/editor", False),
        ("post/1/writer", True),
        ("post/2/note", True),
        ("post/3/go", True),
    ]
    assert acts == ["Draft", "Draft"]
