"""Code as a user writes it, for strict mypy. An ignore marks a mistake, and fails if none is found."""

from typing import Any, assert_type

from pydantic import BaseModel

import comitia
from comitia import (
    Agent,
    Approval,
    Budget,
    Client,
    Criterion,
    Debate,
    Each,
    Flow,
    From,
    Judging,
    Orchestrator,
    Parallel,
    Pipeline,
    Plan,
    Price,
    Recall,
    Review,
    Route,
    Rubric,
    Squad,
    Step,
    Swarm,
    Team,
    ToolStep,
    Triage,
    Vote,
    flow,
    roles,
    tool,
)


class Brief(BaseModel):
    title: str


@tool(approval=True, approvers=["ana"], timeout="1m")
def publish(text: str) -> int:
    return len(text)


@tool
async def look_up(word: str) -> list[str]:
    return [word]


poet, briefer = Agent("poet", "Rhyme."), Agent("briefer", "Brief.", output=Brief)


@flow
async def count(run: Flow, text: str) -> int:
    return len(text)


@flow(uses=[poet, briefer, publish, look_up, count, "lead"])
async def outline(run: Flow, topic: str) -> Brief:
    assert_type(await run.step(poet, topic), str)
    assert_type(await run.step(publish, topic), int)
    assert_type(await run.step(look_up, topic), list[str])
    assert_type(await run.step(count, topic), int)
    assert_type(await run.step("lead", topic), Any)
    assert_type(await run.step("lead", topic, output=list[str]), list[str])
    assert_type(await run.gather(run.step(poet), run.step(briefer)), tuple[str, Brief])
    assert_type(await run.gather(*(run.step(poet, n) for n in range(9))), list[str])
    assert_type(await run.race(run.event("paid", output=Brief), run.sleep("1d")), Brief | None)
    await run.step(poet, topic, kay="first")  # type: ignore[call-overload]
    return await run.approve(await run.step(briefer, topic))


def define() -> Squad:
    writer = Agent(
        "writer", "Write.", tier="fast", tools=[publish], memory=From("context.id"), recall=Recall()
    )
    editor = roles.reviewer("editor", instructions="Be kind.", budget=Budget(usd=1))
    lead, scribe = Agent("lead", "Lead."), Agent("scribe", "Sum up.", output=Brief)
    plan = Plan(lead, writer, verifier=editor, max_tasks=5)
    tree = Pipeline(
        Triage(router=lead, adapter=writer, ad_hoc=plan),
        Team("desk", Review(writer, Vote(editor, lead, "lead", rule="unanimous"), max_rounds=2)),
        Parallel(writer, Step(lead, id="second"), merge=lead, on_failure="continue"),
        Each(Debate(writer, lead, judge=editor), concurrency=2, input=From("context.items")),
        Route(From("context.kind"), {1: Orchestrator(lead, writer)}, default=Swarm(lead, {lead: [writer]})),
        Approval("Publish?", timeout="3d", when=From("context.ask")),
        ToolStep(publish, {"text": From("input")}),
        scribe,
        outline,
    )
    rubric = Rubric(criteria={"clear": "Is it clear?", "true": Criterion("Is it true?", weight=2)})
    return Squad(
        name="news", flow=tree, judging=Judging(rubric=rubric), prices={"m": Price(input=1, output=2)}
    )


async def use(client: Client) -> None:
    run = await client.start(define(), "Go", output=Brief)
    assert_type((await run.result()).output, Brief)
    assert_type(await run.report(), comitia.RunReport)
    assert_type((await run.result()).files, list[comitia.StoredFile])
    assert_type(publish("text"), int)


async def mistakes(client: Client) -> str:
    Agent("a", "b", teir="fast")  # type: ignore[call-overload]
    Agent("a", "b", tier="quick")  # type: ignore[call-overload]
    roles.planner(max_turn=3)  # type: ignore[call-arg]
    Review("a", "b", max_round=3)  # type: ignore[call-arg]
    Pipeline("a", when="context.go")  # type: ignore[arg-type]
    Squad(name="a", flow="a", buget=Budget())  # type: ignore[call-arg]
    tool(aproval=True)  # type: ignore[call-overload]
    return (await client.run("news", "Go", output=Brief)).output  # type: ignore[return-value]
