import json

from pydantic import SecretStr

from comitia import load_squad
from comitia.protocol.payload import to_json
from comitia.testing import Reply, ToolCall
from tests.conftest import ROOT
from tests.helpers import gates, idle_client, workflow_of
from tests.mail import MailServer
from tests.processes import WorkerProcess, eventually
from tests.workflows.patterns.scripts import ACCEPT, BRIEF, route

EXAMPLE = ROOT / "examples/b2b-marketing"


async def test_the_marketing_intake_asks_its_requester_by_mail_and_outlives_its_worker(
    comitia, model, memory
):
    memory.add(EXAMPLE / "playbook", "playbook")
    squad = load_squad(EXAMPLE / "squad.yaml")
    asked = {"Who will read it?": BRIEF["audience"], "When is it due?": BRIEF["deadline"]}
    model.script(
        "intake", Reply(calls=[ToolCall("ask_person", {"question": words}) for words in asked]), BRIEF
    )
    model.script("dispatcher", route("PIPELINE", "cold-email"))
    model.script("claims-checker", ACCEPT)
    model.always("*", "Late deliveries fell by 31%.")
    with MailServer() as mail:
        team, people = mail.address("desk"), json.dumps({name: mail.address(name) for name in ("ana", "bo")})
        worker = WorkerProcess(
            comitia, EXAMPLE / "squad.yaml", COMITIA_NOTIFY=team, COMITIA_NOTIFY_PEOPLE=people
        )
        async with worker, idle_client(comitia) as client:
            run = await client.start(squad, "Write up Oster Dairy's 31%", context={"requester": "ana"})
            first, second = await gates(run, 2)
            await eventually(lambda: len(mail.to("ana")) == len(mail.to("desk")) == 2)
            await run.answer(first.id, asked[first.prompt], by="ana")
            workflow = await workflow_of(client, run)

            async def is_idle():
                found = (await workflow.describe()).raw_description
                return not (found.pending_activities or found.HasField("pending_workflow_task"))

            # Temporal would wait a minute for a write that was under way.
            await eventually(is_idle)
            worker.kill()
        for question in (first, second):
            link = f"/#/inbox/{run.run_id}/{question.id}"
            assert any(question.prompt in notice.text and link in notice.text for notice in mail.to("ana"))

        comitia.settings.notify, comitia.settings.notify_people = SecretStr(team), SecretStr(people)
        async with comitia.serve(squad) as client:
            run = await client.handle(run.run_id)
            assert [gate.id for gate in await gates(run)] == [second.id]
            await run.answer(asked[second.prompt], by="ana")
            await eventually(lambda: any("Release this copy?" in notice.text for notice in mail.to("desk")))
            await run.approve(by="bo")
            assert (await run.result()).files[0].name == "copy.md"
        assert mail.to("bo") == []
    assert [result["content"] for result in model.requests_of("intake")[1].tool_results] == [*asked.values()]
    assert f'<input from="intake">\n{to_json(BRIEF)}' in model.requests_of("dispatcher")[0].text
    assert model.counts["intake"] == 2
    model.verify()
