import base64
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from comitia import Agent, McpServer, Squad, SquadError, UnavailableError
from comitia.squad.loading.files import read_squad
from comitia.testing import call
from tests.helpers import finish
from tests.samples import image

COMMAND = [sys.executable, str(Path(__file__).with_name("bank_server.py"))]
KEY = "sk-bank-0123456789"


@pytest.fixture(params=["stdio", "http"])
def transport(request, tmp_path):
    if request.param == "stdio":
        yield {"command": COMMAND, "env": {"BANK_KEY": KEY}, "cwd": tmp_path}
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen([*COMMAND, str(number)], pass_fds=[number], cwd=tmp_path)
    yield {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": f"Bearer {KEY}"}}
    process.kill()
    process.wait()


async def test_a_server_is_called_validated_gated_and_outlived(comitia, model, transport, tmp_path):
    bank = McpServer("bank", approval={"pay": lambda amount: amount > 100}, **transport)
    squad = Squad(name="teller", flow=Agent("teller", "Pay.", tools=[bank]))
    model.script(
        "teller",
        call("bank__pay", amount="500"),
        call("bank__pay", amount=5, curency="eur"),
        call("bank__pay", amount=5),
        call("bank__pay", amount=500),
        call("bank__whoami"),
        call("bank__crash"),
        call("bank__pay", amount=7),
        "Done.",
    )
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Pay them.")
        [gate] = (await run.wait()).pending_approvals
        assert gate.subject == {"amount": 500, "currency": "usd"}
        assert (tmp_path / "paid").read_text() == "5 usd\n"
        await run.approve(by="ana", edit={"amount": 200})
        assert (await run.result()).output == "Done."
        history = await (await client.connection.get()).get_workflow_handle(run.workflow_id).fetch_history()
        recorded = (await run.report()).model_dump_json()
    model.verify()
    told = [result["content"] for result in model.requests[-1].tool_results]
    assert "not of type 'integer'" in told[0]
    assert "'curency' was unexpected" in told[1]
    assert (told[2], told[4]) == ("Paid 5.", "Key: [hidden]")
    assert told[5].startswith("Outcome unknown")
    is_restarted = "command" in transport
    assert ("Paid 7." if is_restarted else "Cannot reach the MCP server 'bank'") in told[6]
    assert (tmp_path / "paid").read_text() == "5 usd\n200 usd\n" + "7 usd\n" * is_restarted
    assert KEY not in recorded
    assert not any(KEY.encode() in event.SerializeToString() for event in history.events)


async def test_a_result_arrives_whole_and_once_and_a_long_one_is_cut(comitia, model):
    bank = McpServer("bank", command=COMMAND, env={"BANK_KEY": KEY}, max_result_tokens={"history": 200})
    picture = base64.b64encode(image("png")).decode()
    asked = [call("bank__history", count=2), call("bank__history", count=500)]
    model.script("teller", call("bank__statement", picture=picture), *asked, "Done.")
    result, _ = await finish(comitia, Squad(name="teller", flow=Agent("teller", "Look.", tools=[bank])))
    (words, shown, export), short, long = (told["content"] for told in model.requests[-1].tool_results)
    assert words["text"].startswith('Two accounts.\n{"balances": [12, 30]}\n[File bank__statement-')
    assert (shown["source"]["data"], export["source"]["data"]) == (picture, "key,[hidden]")
    assert "bank__statement/export.csv" in [file.name for file in result.files]
    assert short == "Payment 0\nPayment 1"
    assert len(long) <= 600 and "comitia_read_result" in long


async def test_options_choose_by_the_servers_own_names():
    server = McpServer(
        "bank", command=COMMAND, only=["pay", "whoami"], approval=["pay"], idempotent=["whoami"]
    )
    async with server.open() as tools:
        assert [(tool.name, tool.approval, tool.attempts) for tool in tools] == [
            ("bank__pay", True, 1),
            ("bank__whoami", False, 3),
        ]


async def test_a_mistyped_gate_or_command_stops_the_worker(comitia, tmp_path):
    with pytest.raises(SquadError, match="Did you mean 'pay'"):
        async with comitia.serve(tools=[McpServer("bank", command=COMMAND, approval=["pays"])]):
            pass
    with pytest.raises(UnavailableError, match="Check its command"):
        async with comitia.serve(tools=[McpServer("bank", command=[tmp_path / "missing"])]):
            pass


@pytest.mark.parametrize(
    "options",
    [{}, {"command": "a b"}, {"command": ["a"], "url": "u"}, {"command": ["a"], "approvers": ["ana"]}],
)
def test_a_declaration_is_checked(options):
    with pytest.raises(SquadError):
        McpServer("bank", **options)


def test_a_definition_cannot_declare_a_server():
    agent = {"instructions": "Pay.", "tools": [{"name": "bank", "command": COMMAND}]}
    with pytest.raises(SquadError, match="tools"):
        read_squad({"name": "teller", "agents": {"teller": agent}, "flow": "teller"})


async def test_gates_named_by_a_generator_hold_and_a_list_sent_as_text_is_parsed():
    async with McpServer("bank", command=COMMAND, approval=(name for name in ["pay"])).open() as members:
        tools = {member.name: member for member in members}
    assert (tools["bank__pay"].approval, tools["bank__total"].approval) == (True, False)
    shown, _ = tools["bank__total"].bind({"amounts": "[1, 2]", "label": "[1]"})
    assert shown == {"amounts": [1, 2], "label": "[1]"}
