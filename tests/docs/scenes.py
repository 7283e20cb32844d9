"""What the Python on each page of the manual takes for granted, such as a run that is waiting."""

import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from anthropic import AsyncAnthropic
from pydantic import BaseModel
from pypdf import PdfWriter
from standardwebhooks import Webhook
from temporalio.client import Client as TemporalClient

from comitia import Agent, Approval, Chat, Pipeline, Question, Squad, load_squad, serve
from tests.docs.pages import blocks
from tests.end_to_end.production.squads import approved
from tests.helpers import gates

SCENES = {}


@dataclass
class Scene:
    """`squad` is the launch post, which a page also gets under that name."""

    stack: AsyncExitStack
    fixture: Callable
    squad: Squad

    async def serve(self, *squads):
        return await self.stack.enter_async_context(serve(*squads))

    async def waiting_run(self, squad):
        run = await (await self.serve(squad)).start(squad, "Announce the new API")
        await gates(run)
        return run


def scene(function):
    SCENES[function.__name__.replace("_", "-")] = function
    return function


def solo(name, **fields):
    return Squad(name=name, flow=Agent("writer", f"Write {name}.", **fields))


@scene
async def runs(scene):
    return {"client": await scene.serve(scene.squad), "task": "Announce it", "number": 1, "customer": "c-1"}


@scene
async def approvals(scene):
    return {"run": await scene.waiting_run(scene.squad)}


@scene
async def people(scene):
    stages = (
        Question("How many?", output={"type": "integer"}),
        Approval("Book it?"),
        Agent("planner", "Plan."),
    )
    squad = Squad(name="offsite", flow=Pipeline(*stages))
    return {"run": await scene.waiting_run(squad)}


@scene
async def chat(scene):
    client = await scene.serve(Squad(name="help", flow=Chat(Agent("desk", "Help."))))
    return {"client": client, "text": "Hello", "customer": "c-1", "message_id": "m1"}


@scene
async def streaming(scene):
    """The first block follows a run to its end, and the second takes `run` for an open chat."""
    desk = Squad(name="help", flow=Chat(Agent("desk", "Help.")))
    client = await scene.serve(scene.squad, desk)
    return {"client": client, "run": await client.start(desk, "Hello")}


@scene
async def what_ifs(scene):
    refunds = shutil.copy("examples/launch-post.yaml", "refunds.yaml")
    run = await scene.waiting_run(load_squad(refunds))
    await approved(run)
    Path("tests").mkdir()
    Path("tests/refund.json").write_bytes(await run.export())
    return {}


@scene
async def data(scene):
    class Report(BaseModel):
        highest_risk: str

    contract = PdfWriter()
    contract.add_blank_page(100, 100)
    contract.write("contract.pdf")
    squad = Squad(name="contract", flow=Agent("reader", "Read.", output=Report), output=Report)
    return {"squad": squad, "client": await scene.serve(squad)}


@scene
async def tools(scene):
    scene.fixture("monkeypatch").setenv("BANK_TOKEN", "a-token")
    return {}


@scene
async def quality(scene):
    await (await scene.serve()).run(solo("post"), "Announce the new API", id="post-1")
    return {"a": solo("a"), "b": solo("b")}


@scene
async def operations(scene):
    secret, body, now = f"whsec_{'a' * 32}", '{"type": "run.ended"}', datetime.now(UTC)
    headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(secret).sign("1", now, body)
    return {"secret": secret, "body": body, "headers": headers}


@scene
async def production(scene):
    return {"AsyncAnthropic": AsyncAnthropic}


@scene
async def memory(scene):
    scene.fixture("memory")
    return {}


@scene
async def agent_memory(scene):
    scene.fixture("memory")
    await scene.serve()
    shutil.copytree("examples/brand/guidelines", "handbook")
    return {}


_REPORTING = """
name: reporting
agents: {writer: {instructions: Report., output: {type: object, properties: {title: {type: string}}}}}
flow: writer
"""
_MODELS = """
from pydantic import BaseModel
class Order(BaseModel):
    number: int
class Report(BaseModel):
    title: str
"""


@scene
async def temporal(scene):
    """Temporal's sandbox imports a workflow by its module's name, so that block is saved as a file too."""
    (source,) = (block.code for block in blocks("temporal", "python") if "class Fulfil" in block.code)
    Path("manual_orders.py").write_text(_MODELS + source)
    Path("squads").mkdir()
    Path("squads/reporting.yaml").write_text(_REPORTING)
    scene.fixture("monkeypatch").syspath_prepend(Path.cwd())
    orders = import_module("manual_orders")

    async def until_shutdown():
        temporal = await TemporalClient.connect(scene.fixture("server"))
        title = await temporal.execute_workflow("Fulfil", {"number": 1}, id="manual", task_queue="orders")
        assert title == "placeholder"

    return {
        "client": await scene.serve(scene.squad),
        "until_shutdown": until_shutdown,
        **{name: getattr(orders, name) for name in ("Fulfil", "Order", "Report")},
    }
