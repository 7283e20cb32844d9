import base64
from pathlib import Path

import pytest
from playwright.sync_api import expect

from comitia.testing import Page, Reply, call
from tests.samples import image
from tests.web.browsing import look, press, sign_in, upload, visit
from tests.web.served import POST

FACTS = """
entities: [{name: Orders API, type: product}, {name: Retailers, type: audience}]
relations: [{source: Orders API, type: made for, target: Retailers}]
"""
HOSTILE = """# Hello
<script>window.hacked = 1</script><img src="/hacked" onerror="window.hacked = 1">

![pixel](/hacked.png) [run](javascript:window.hacked=1) [out](/api/sign-out) [docs](https://example.test/a)

<form action="/hacked"><button>Approve</button></form><style>body { display: none }</style><!-- hidden -->
"""


@pytest.mark.parametrize("restart", [False, True], ids=["steady", "restarted on PostgreSQL behind TLS"])
def test_the_journey_from_sign_in_to_download(page, request, restart, tmp_path):
    served = request.getfixturevalue("deployed" if restart else "served")
    served.model.script("writer", "A long first draft", "A short draft")
    if restart:
        sign_in(page, served, "operator")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    else:
        page.goto(served.link)
        expect(page).to_have_url(f"{served.public_url}/#/inbox")
    page.get_by_role("link", name="New run").click()
    page.get_by_label("Squad").first.select_option("launch-post")
    page.get_by_label("Briefing").fill("Announce the Orders API")
    (tmp_path / "facts.txt").write_text("It costs 40 złoty.", encoding="utf-8")
    page.get_by_label("Files").set_input_files(tmp_path / "facts.txt")
    page.get_by_label("Dollars").fill("0.75")
    served.relay.flowing.clear()
    press(page, "Start run")

    expect(page.locator(".writing")).to_contain_text("Noted.")
    expect(page.locator(".node.upcoming")).to_have_count(2)
    expect(page.get_by_text("of $0.75")).to_be_visible()
    cost = page.locator(".stat").first
    expect(cost).to_contain_text("set aside for calls in flight")
    expect(cost.locator("strong")).to_have_text("$0.00")
    served.relay.flowing.set()
    card = page.get_by_role("article", name="Publish this post?")
    expect(card).to_contain_text("A long first draft")
    top = {
        name: page.locator(".node", has_text=name).bounding_box()["y"]
        for name in ("market", "tech", "review", "writer", "editor", "approval")
    }
    assert top["market"] == top["tech"] < top["review"] < top["writer"] < top["editor"] < top["approval"]
    assert "40 złoty" in str(served.model.requests_of("market")[-1].body)
    press(card, "Revise")
    card.get_by_label("What should change?").fill("Shorter")
    if restart:
        served.stop(kill=True)
        press(card, "Send back")
        expect(card.get_by_role("alert")).to_contain_text("cannot be reached")
        served.start()
    press(card, "Send back")

    expect(card).to_contain_text("A short draft")
    press(card, "What changed")
    expect(card.locator("ins")).to_have_text("short")
    press(card, "Edit")
    card.get_by_label("Your version").fill("A short draft,\npolished by hand ✓")
    press(card, "Approve with this edit")
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="post.html").click()
    assert Path(download.value.path()).read_text(encoding="utf-8") == "A short draft,\npolished by hand ✓"


def test_markdown_that_would_freeze_the_page_is_shown_as_it_is(page, served):
    who = served.issue("patient", "approver", {"case": "slow"})
    served.model.script("clerk", "# Hello\n[a](" + " " * 2_000 + "end")
    served.gate(served.begin("memo", "Write", context={"case": "slow"}))
    sign_in(page, served, who)
    expect(page.locator(".subject pre.exact")).to_contain_text("# Hello")


def test_hostile_markdown_stays_text_and_a_rivals_decision_is_shown(page, served):
    who = served.issue("reader", "approver", {"case": "hostile"})
    served.model.script("clerk", HOSTILE)
    gate = served.gate(served.begin("memo", HOSTILE, context={"case": "hostile"}))
    sign_in(page, served, who)
    subject = page.locator(".subject")
    expect(subject.get_by_role("heading")).to_have_text("Hello")
    for text in ("<script>window.hacked", "<!-- hidden -->", "image not loaded"):
        expect(subject).to_contain_text(text)
    assert subject.locator("img, script, form, style, button").count() == 0
    assert [link.get_attribute("href") for link in subject.locator("[href]").all()] == [
        "https://example.test/a"
    ]
    assert page.evaluate("window.hacked") is None
    served.decide(gate, "reject", comment="No")
    expect(page.get_by_role("article")).to_contain_text("approver decided first, and rejected this")


def test_sources_are_listed_as_text_and_only_web_addresses_are_links(page, served):
    pages = [
        Page("https://example.test/a", "<img src=/hacked>", "A quote"),
        Page("javascript:window.hacked=1", "B"),
    ]
    served.model.script("clerk", Reply("A memo", pages=pages))
    run = served.begin("memo")
    served.decide(served.gate(run), "approve")
    sign_in(page, served, "operator")
    visit(page, served, f"runs/{run}")
    sources = page.locator(".sources").first
    for text in ("<img src=/hacked>", "A quote", "javascript:window.hacked=1"):
        expect(sources).to_contain_text(text)
    assert [link.get_attribute("href") for link in sources.locator("[href], img").all()] == [pages[0].url]


def test_a_tools_exact_arguments_and_then_its_budget_are_approved_on_a_phone(page, served):
    who = served.issue("cashier", "approver", {"case": "phone"})
    served.model.script("cashier", call("pay_back", order=9007199254740993, usd=40))
    run = served.begin("refund", context={"case": "phone"})
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, served, who)
    expect(page.locator(".subject")).to_contain_text("9007199254740993")
    press(page, "Edit")
    page.get_by_label("Usd").fill("25")
    press(page, "Approve with this edit")
    press(page, "Add budget")
    page.get_by_role("spinbutton", name="Calls").fill("2")
    press(page, "Add and continue")
    expect(page.get_by_text("You added 2 calls.")).to_be_visible()
    served.ended(run)
    (paid,) = served.get(f"/runs/{run}/transcript")["tool_calls"]
    assert paid["result"]["result"] == "Paid 25.0 on 9007199254740993."


def test_the_inbox_runs_and_search_are_accessible_wide_and_narrow(page, served):
    who = served.issue("marketing", "operator", {"team": "launch"}, ["brand"])
    done, waiting = (
        served.begin("launch-post", f"Announce the {name} API", who) for name in ("Billing", "Orders")
    )
    served.decide(served.gate(done))
    first = served.gate(waiting)
    served.model.script("writer", POST.replace("is here", "is ready today"))
    served.decide(first, "revise", who, comment="Say when it ships")
    served.gate(waiting, after=first)
    served.model.script("cashier", call("pay_back", order=1042, usd=40))
    served.gate(served.begin("refund", "Refund order 1042", who))
    served.begin("memo", "Tell the team", who, rehearse=True)

    page.goto(served.public_url)
    look(page, "sign-in")
    sign_in(page, served, who)
    look(page, "inbox")
    pages = {"run": f"runs/{waiting}", "done": f"runs/{done}"}
    for name, address in pages.items():
        visit(page, served, address)
        expect(page.get_by_role("heading", name="Orders" if name == "run" else "Billing")).to_be_visible()
        if name == "done":
            press(page, "Timeline")
            page.get_by_text("Conversation").click()
        look(page, name)

    page.get_by_role("link", name="Memory").click()
    press(page, "Add")
    page.get_by_role("textbox", name="Namespace").fill("brand")
    voice = "# Voice\n\nWrite plainly about the Orders API. Its box is 20*30*40 cm."
    upload(page.get_by_label("Files"), entities_yaml=FACTS, voice_md=voice)
    press(page, "Add to memory")
    expect(page.get_by_text("Added 2 documents")).to_be_visible(timeout=200_000)
    press(page, "Search")
    page.get_by_label("Question").fill("How do we write about the Orders API?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Words #1")).to_be_visible()
    expect(page.get_by_text("20*30*40 cm")).to_be_visible()
    look(page, "memory")
    press(page, "Entity graph")
    expect(page.locator(".relation")).to_have_count(1)
    look(page, "graph")


def test_any_upload_reaches_a_tool_and_the_transcript_names_the_image_that_came_back(page, served):
    scan = {"name": "scan.raw", "base64": base64.b64encode(b"\0\0" + image("png")).decode()}
    refused = served.ask("POST", "/runs", json={"squad": "help-desk", "task": "Look", "files": [scan]})
    assert refused.is_client_error and "ctx.files" in refused.text
    served.model.script("scanner", call("scan", name="scan.raw"), "A black square.")
    run = served.begin("scanner", files=[scan])
    served.ended(run)
    sign_in(page, served, "operator")
    visit(page, served, f"runs/{run}")
    page.get_by_text("Conversation (").click()
    expect(page.get_by_text("Tools can read scan.raw")).to_be_visible()
    expect(page.get_by_text("File: scan.png")).to_be_visible()
