from pathlib import Path

from comitia import Chat
from comitia.cli.follower import Follower
from comitia.testing import call
from tests.cli.test_processes import PATIENCE, Terminal
from tests.helpers import agents, squad

OFFSITE = """
name: offsite
agents:
  planner: {instructions: Plan., can_ask: {people: [{from: context.requester}]}}
flow:
  pipeline:
    - question: {prompt: "How many?", output: {type: integer, minimum: 1}}
    - planner
"""
START = ("run", "offsite.yaml", "May", "--id", "o", "--context", "requester=ana")


def test_a_run_is_paused_answered_steered_and_let_go(cli, server, model):
    Path("offsite.yaml").write_text(OFFSITE)
    model.script("planner", "The plan.")
    waiting = cli(*START, code=4).out
    assert "How many?" in waiting
    question = waiting.partition("comitia answer ")[2].split()[1]
    assert "Give the answer after it" in cli("answer", "o", question, code=2).err
    assert "does not fit" in cli("answer", "o", "0", code=2).err
    assert "comitia unpause" in cli("pause", "o", "--by", "bo").out
    assert "paused by bo" in cli("answer", "o", question, "12", "--by", "ana", code=4).out
    assert cli("steer", "o", "By train.", "--step", "planner", "--by", "cy", "--json").json["number"] == 1
    assert model.requests == []
    assert cli("unpause", "o").out == "The plan.\n"
    assert 'who was asked: How many?">\n12' in model.requests[0].last
    assert "By train." in model.requests[0].last
    shown = cli("show", "o").out
    for words in ("answer by ana: 12", "Paused by bo", "Note 1 from cy, for planner: By train."):
        assert words in shown


async def test_a_message_to_a_paused_chat_is_kept_and_its_command_does_not_wait(comitia, model):
    chat = squad(Chat(*agents("desk")))
    model.script("desk", "Hello.", "It ships today.")
    async with comitia.serve(chat) as client:
        run = await client.start(chat, "Hi")
        await run.reply()
        await run.pause(by="ana")
        await Follower(client, run, asks=False).say("Where is it?")
        assert (await run.messages())[-1].status == "waiting"
        await run.unpause(by="ana")
        assert (await run.reply(2)).text == "It ships today."


def test_a_person_at_a_terminal_answers_picks_and_declines(server, spawn, model):
    Path("offsite.yaml").write_text(OFFSITE)
    where = call("ask_person", question="Where?", choices=["Oslo", "Bergen"])
    model.script("planner", where, call("ask_person", question="Budget?"), "The plan.")
    terminal = Terminal(spawn, *START, "--by", "ana")
    terminal.expect("answer>", "a dozen")
    terminal.expect("does not fit")
    terminal.expect("answer>", "12")
    terminal.expect("2. Bergen")
    terminal.expect("answer>", "2")
    terminal.expect("Budget?")
    terminal.expect("answer>", "/decline")
    terminal.expect("Why?", "Unknown yet")
    terminal.expect("comitia show")
    assert terminal.process.wait(PATIENCE) == 0
    picked, declined = (result["content"] for result in model.requests[-1].tool_results)
    assert (picked, declined.startswith("ana declined to answer. Unknown yet")) == ("Bergen", True)
