"""Notices to people: whom they reach, what they say, and what they never say."""

import json
import logging
import re
import threading
from dataclasses import replace

import pytest
from apprise.plugins.slack import NotifySlack
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pydantic import SecretStr
from sqlalchemy import select
from temporalio.testing import ActivityEnvironment

from comitia import (
    Agent,
    Approval,
    Budget,
    ComitiaPlugin,
    InputError,
    Pipeline,
    RunFailedError,
    Settings,
    Squad,
)
from comitia.activities.notices.announcing import announce_limit
from comitia.activities.notices.wording import inert
from comitia.cli.commands.serve import DEFAULT_PORT
from comitia.protocol.notices import LimitEvent
from comitia.store.records import retention
from comitia.testing import HttpError, call
from tests.end_to_end.production.receiver import Receiver, certificate
from tests.end_to_end.production.squads import GATED, SOLO, approved
from tests.helpers import gates, idle_client
from tests.mail import MailServer
from tests.processes import eventually

DASHBOARD = "https://comitia.test"
SLACK = "https://hooks.slack.com/services/T0SLACK/B0SLACK/aSlackToken"
HOSTILE = (
    "<!channel> <@U123> @here <at>Everyone</at> [Open it in Comitia](https://evil.test/a) "
    "<https://evil.test|Approve> www.evil.test\r\nBcc: eve@evil.test"
)


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def slack(receiver, monkeypatch):
    """Apprise knows Slack's host by heart, so its class is pointed at the double."""
    monkeypatch.setattr(NotifySlack, "webhook_url", f"{receiver.url}/services")
    receiver.answer = lambda post: ("text/plain", b"ok")
    return receiver


@pytest.fixture
def teams(tmp_path, monkeypatch):
    files = certificate(tmp_path, "teams", "-addext", "subjectAltName=IP:127.0.0.1")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", files[0])
    with Receiver(files) as server:
        server.address = f"workflows://127.0.0.1:{server.server_port}/aTeamsFlow/aTeamsSignature"
        yield server


def notify(comitia, *team, **people):
    comitia.settings.notify = SecretStr(" ".join(team))
    comitia.settings.notify_people = SecretStr(json.dumps(people))
    comitia.settings.public_url = DASHBOARD


def slack_text(post):
    (attachment,) = json.loads(post.body)["attachments"]
    return f"{attachment['title']}\n\n{attachment['text']}"


def teams_card(post):
    return json.loads(post.body)["attachments"][0]["content"]


def links_in(markdown):
    return re.findall(r'href="([^"]*)"', MarkdownIt().render(markdown))


async def test_a_question_reaches_the_person_who_is_asked(mail, comitia, model):
    notify(comitia, ana=mail.address("ana"), bo=mail.address("bo"))
    squad = Squad(name="intake", flow=Agent("asker", "Ask.", can_ask={"people": ["ana"]}))
    model.script("asker", call("ask_person", question="By when, @channel?"), "Done.")
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Go")
        (question,) = await gates(run)
        await eventually(lambda: mail.mails)
        await run.cancel()
    (letter,) = mail.mails
    assert (letter.to, letter.subject) == (["ana@mail.test"], "An answer is needed: intake")
    assert "“By when, (at)channel?”" in letter.text and f"/{run.run_id}/{question.id}" in letter.text


async def test_a_gate_and_its_escalation_reach_the_team_and_the_people_named(
    mail, slack, teams, comitia, model
):
    people = {name: mail.address(name) for name in ("ana", "bo", "cy", "dee")}
    notify(comitia, SLACK, teams.address, mail.address("team"), **people)
    gate = Approval("Publish?", approvers=["ana", "bo"], required=2, escalate_after="2s", escalate_to=["cy"])
    squad = Squad(name="escalating", flow=Pipeline(Agent("drafter", "Draft."), gate))
    model.script("drafter", "A private draft")
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "A private task", context={"customer": "private"})
        (waiting,) = await gates(run)
        await eventually(lambda: [len(mail.to(name)) for name in ("team", "ana", "bo")] == [2, 2, 2])
        await eventually(lambda: any("escalated" in each.subject for each in mail.to("cy")))
        await eventually(lambda: len(slack.posts) == len(teams.posts) == 2)
        for name in ("ana", "cy"):
            await run.approve(by=name)
        assert (await run.result()).ok
    both = {"Approval is needed: escalating", "Still waiting, and escalated: escalating"}
    assert [{each.subject for each in mail.to(name)} for name in ("team", "ana", "bo")] == [both] * 3
    assert mail.to("dee") == [] and all(len(each.to) == 1 for each in mail.mails)

    link = f"{DASHBOARD}/#/inbox/{run.run_id}/{waiting.id}"
    letter = mail.to("ana")[0].text
    assert "“Publish?”" in letter and "2 people must approve" in letter and link in letter.split()
    assert slack.posts[0].path == "/services/T0SLACK/B0SLACK/aSlackToken"
    assert f"<{link}|Open it in Comitia>" in slack_text(slack.posts[0])
    assert links_in(teams_card(teams.posts[0])["body"][-1]["text"]) == [link]
    everything = [each.text for each in mail.mails] + [str(post.body) for post in slack.posts + teams.posts]
    assert [text for text in everything if "private" in text] == []


async def test_a_failure_and_a_stop_are_told_and_a_persons_own_no_is_not(mail, comitia, model):
    notify(comitia, mail.address("team"))
    model.script("writer", HttpError(400, message="A private reason."))
    model.always("drafter", "Draft.")
    async with comitia.serve(SOLO, GATED) as client:
        failed = await client.start(SOLO, "Go")
        with pytest.raises(RunFailedError):
            await failed.result()
        assert (await client.run(SOLO, "Go", budget=Budget(tokens=1))).stop_reason == "budget_exceeded"
        assert (await client.run(SOLO, "Go", rehearse=True)).ok
        rejected = await client.start(GATED, "Go")
        await eventually(lambda: len(mail.mails) == 3)
        await rejected.reject(by="ana")
        assert (await rejected.result()).stop_reason == "rejected"
    subjects = ["A run failed: solo", "A run stopped short: solo", "Approval is needed: gated"]
    assert [each.subject for each in mail.mails] == subjects
    text = mail.mails[0].text
    assert "ModelRejected" in text and f"{DASHBOARD}/#/runs/{failed.run_id}" in text and "private" not in text


async def test_a_models_text_mentions_nobody_and_links_nowhere(mail, slack, teams, comitia, model):
    notify(comitia, SLACK, teams.address, mail.address("team"))
    comitia.settings.notify_content = True
    model.script("drafter", f"Żółty draft {HOSTILE}")
    async with comitia.serve(GATED) as client:
        run = await client.start(GATED, "Go")
        await eventually(lambda: mail.mails and slack.posts and teams.posts)
        await approved(run)
    in_slack, card, (letter,) = slack_text(slack.posts[0]), teams_card(teams.posts[0]), mail.mails
    in_teams = card["body"][-1]["text"]
    for text in (in_slack, in_teams, letter.text):
        assert "Żółty draft" in text and "@" not in text and "evil.test" not in text
        assert re.findall(r"\w+://[^/]*", text) == [DASHBOARD]
    assert in_slack.count("<") == len(links_in(in_teams)) == 1
    assert "entities" not in card["msteams"] and letter.to == ["team@mail.test"]


_PIECES = [
    *"<>[]()!@#&;:/.*_`~\\|\n ＠．。＜\u200b\u202e",
    "http",
    "www",
    "com",
    "lt",
    "at",
    "here",
    "1",
    "é",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
@example(HOSTILE)
@example("10.0.0.1")
@example("evil\u200b.com")
def test_no_text_becomes_markup_a_mention_or_a_link(text):
    line = f"“{inert(text, 300)}”"
    (inline,) = MarkdownIt().parse(line)[1:-1]
    assert [(token.type, token.content) for token in inline.children] == [("text", line)]
    assert not re.search(r"[@<>\n\u202e]|://|[^\W\d_][.。][a-z]|\d\.\d+\.\d|#[a-z]", line)


def test_ordinary_text_stays_readable_and_long_text_is_cut():
    plain = "Refund $1,200.50 for order_17 (Zoë's) by 14:30? Note: it's #2. R&D agrees!"
    assert inert(plain, 300) == plain
    assert inert("a" * 5_000_000) == f"{'a' * 80}…"


async def test_each_address_is_retried_alone_through_a_restart_and_stays_secret(
    mail, slack, comitia, model, caplog
):
    caplog.set_level(logging.DEBUG)
    # The mail server logs in this process too.
    caplog.set_level(logging.CRITICAL, "mail.log")
    caplog.handler.setLevel(logging.DEBUG)
    notify(comitia, SLACK, mail.address("team"), ana=mail.address("a-mailbox"), bo=mail.address("b-mailbox"))
    squad = Squad(name="named", flow=Approval("Publish?", approvers=["ana", "bo"], required=2))
    slack.statuses[:] = [503] * 100
    mail.refused = {"a-mailbox", "b-mailbox"}
    earlier = set(threading.enumerate())
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Go")
        (gate,) = await gates(run)
        temporal, hook = (
            await client.connection.get(),
            f"{run.run_id}/ComitiaNotice/approval_requested/{gate.id}",
        )
        await eventually(lambda: mail.mails)
        await temporal.get_workflow_handle(hook).result()
        await run.approve(by="bo")
    # A send outlives its stopped worker, and would arrive beside its retry.
    senders = [thread for thread in set(threading.enumerate()) - earlier if "comitia-tool" in thread.name]
    await eventually(lambda: not any(thread.is_alive() for thread in senders))
    slack.statuses.clear()
    mail.refused.clear()
    async with comitia.serve(squad) as client:
        temporal, retries = await client.connection.get(), [f"{hook}/retries/{n}" for n in (1, 3, 4)]
        for retry in retries:
            await temporal.get_workflow_handle(retry).result()
        histories = [
            await temporal.get_workflow_handle(id).fetch_history() for id in (run.workflow_id, hook, *retries)
        ]
        with client.store.reading() as db:
            rows = [[tuple(row) for row in db.execute(select(table))] for table in retention.all_tables()]
    assert [len(mail.to(name)) for name in ("team", "a-mailbox", "b-mailbox")] == [1, 1, 0]
    assert [post.status for post in slack.posts].count(200) == 1
    events = b"".join(event.SerializeToString() for history in histories for event in history.events)
    assert b"Slack at address 1 of the team answered 503" in events
    assert "address 1 of 'ana' could not be reached, or refused" in caplog.text
    everything = events + f"{rows}{caplog.text}".encode()
    secrets = ["aSlackToken", "T0SLACK", "mailbox", "mail.test"]
    assert [secret for secret in secrets if secret.encode() in everything] == []


async def test_a_limit_is_announced_once_to_the_team_and_the_webhook(mail, receiver, comitia):
    notify(comitia, mail.address("team"))
    comitia.settings.webhook_url = SecretStr(receiver.url)
    comitia.settings.webhook_secret = SecretStr(f"whsec_{'a' * 32}")
    limit = LimitEvent(
        key="k", name="monthly", pot="@acme", period="2027-01", used={"usd": 40}, caps={"usd": 50}
    )
    async with comitia.serve(SOLO), idle_client(comitia) as client:
        services = ComitiaPlugin(settings=comitia.settings, store=client.store).services
        environment = ActivityEnvironment(await client.connection.get())
        environment.info = replace(environment.info, task_queue=comitia.task_queue)
        for _ in range(2):
            assert await environment.run(announce_limit, services, limit)
            await eventually(lambda: mail.mails and receiver.posts)
    ((letter,), (post,)) = mail.mails, receiver.posts
    assert letter.subject == "A limit is nearly used up: monthly"
    assert "“(at)acme” have used $40.00 of $50.00 in 2027-01" in letter.text
    event = json.loads(post.body)
    assert (event["type"], event["data"]["pot"], event["data"]["caps"]) == (
        "limit.warning",
        "@acme",
        {"usd": 50},
    )


async def test_the_command_tries_the_addresses(mail, command, monkeypatch):
    monkeypatch.setenv("COMITIA_NOTIFY", f" {mail.address('team')}\r\n")
    monkeypatch.setenv(
        "COMITIA_NOTIFY_PEOPLE", json.dumps({"zoë": [mail.address("zoe"), mail.address("full")]})
    )
    mail.refused = {"full"}
    assert await command("notify") == (
        0,
        [{"person": None, "position": 0, "service": "E-Mail", "error": None}],
    )
    assert f"http://127.0.0.1:{DEFAULT_PORT}/#/inbox" in mail.to("team")[0].text
    code, (sent, refused) = await command("notify", "zoë")
    assert (code, sent["error"], len(mail.to("zoe"))) == (1, None, 1)
    assert "address 2 of 'zoë'" in refused["error"]
    (finding,) = (each for each in (await command("doctor"))[1] if each["check"] == "notices")
    assert finding["verdict"] == "warning" and "COMITIA_PUBLIC_URL" in finding["message"]
    code, printed = await command("notify", "zoe")
    assert code == 2 and "zoë" in printed["error"]["message"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NOTIFY", "hunter2@mail.test"),
        ("NOTIFY", "slack://hunter2"),
        ("NOTIFY_PEOPLE", "ana=mailto://hunter2"),
        ("NOTIFY_PEOPLE", '["mailto://hunter2"]'),
        ("NOTIFY_PEOPLE", '{"ana": 1, "bo": "hunter2"}'),
        ("NOTIFY_PEOPLE", '{"ana": "nothing://hunter2"}'),
        ("PUBLIC_URL", "comitia.test/hunter2"),
    ],
)
def test_a_wrong_address_stops_the_worker_and_is_not_quoted(name, value, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    monkeypatch.setenv("COMITIA_HOME", str(tmp_path))
    monkeypatch.setenv("COMITIA_NOTIFY", "json://127.0.0.1")
    monkeypatch.setenv(f"COMITIA_{name}", value)
    with pytest.raises(InputError, match=f"COMITIA_{name} is not valid") as raised:
        _ = ComitiaPlugin(settings=Settings.load()).services
    assert "hunter2" not in f"{raised.value}{caplog.text}"
