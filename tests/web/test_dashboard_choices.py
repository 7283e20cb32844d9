"""Nothing happens that the person did not choose."""

from playwright.sync_api import expect

from comitia.store.access import tokens
from comitia.testing import call
from tests.web.browsing import button, look, press, press_by_keyboard, sign_in, upload, visit
from tests.workflows.patterns.scripts import plan_of, recipe, route, task


def status_of(served, gate):
    return served.get(gate)["status"]


def tap_twice(page, target, between):
    """Tap one spot twice, as a finger does, whatever is under it by the time that `between` is visible."""
    target.click(trial=True)
    box = target.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*spot)
    expect(between).to_be_visible()
    page.mouse.click(*spot)


def test_a_second_tap_reaches_no_other_request_and_an_empty_edit_is_refused(page, served):
    who = served.issue("tapper", "approver", {"case": "taps"})
    post = served.gate(served.begin("memo", who="operator", context={"case": "taps"}))
    served.model.script("cashier", call("pay_back", order=7, usd=900))
    refund = served.gate(served.begin("refund", context={"case": "taps"}))
    page.set_viewport_size({"width": 375, "height": 1200})
    sign_in(page, served, who)
    first, second = (page.get_by_role("article").nth(index) for index in (0, 1))

    press(first, "Edit")
    first.get_by_label("Your version").fill(" \n")
    press(first, "Approve with this edit")
    expect(first.get_by_role("alert")).to_contain_text("Your version is empty")
    assert "empty" in served.decide(post, edit="").json()["error"]["message"]
    press(first, "Undo my changes")
    press(first, "Back")

    tap_twice(page, button(first, "Approve"), first.get_by_text("You approved this."))
    expect(first.locator(".subject")).to_be_visible()
    # The second press of a double click falls where the form's own button has just appeared.
    press(second, "Reject", clicks=2)
    expect(button(second, "Confirm rejection")).to_be_enabled()
    assert [status_of(served, gate) for gate in (post, refund)] == ["approved", "pending"]

    press(second, "Back")
    expect(button(second, "Approve")).to_be_enabled()
    # In one task, so that no time passes between the move and the click, however busy the machine is.
    is_ignored = button(second, "Approve").evaluate("""async (approve) => {
        approve.closest("article").before(document.querySelector("h1").cloneNode(true));
        await null;
        const click = new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 });
        return !approve.dispatchEvent(click);
    }""")
    assert is_ignored and status_of(served, refund) == "pending"


def test_a_tab_never_acts_or_stays_under_a_name_that_it_does_not_show(page, served):
    ana, ben = (served.issue(name, "approver", {"case": "names"}) for name in ("Ana Łuk", "Ben"))
    gate = served.gate(served.begin("memo", context={"case": "names"}))
    with served.store.writing() as db:
        link = f"sign-in/{tokens.new_link(db, ben)}"
    # A notification's link leads through sign-in to its card.
    sign_in(page, served, ana, gate.replace("/runs/", "inbox/").replace("/approvals", ""))
    expect(button(page, "Approve")).to_be_enabled()
    held = []
    page.route(
        "**/api/**", lambda sent: held.append(sent) if sent.request.method == "GET" else sent.continue_()
    )

    other = page.context.new_page()
    visit(other, served, link)
    expect(other.locator(".account")).to_contain_text(ben)
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("no longer signed in as Ana Łuk")
    assert status_of(served, gate) == "pending"
    page.unroute_all(behavior="ignoreErrors")

    visit(other, served, link)
    expect(other.get_by_role("alert")).to_contain_text("A link works once")
    expect(other.get_by_role("article")).to_have_count(0)
    press(other, "Continue as Ben")
    press(other, "Approve")
    expect(other.get_by_text("You approved this.")).to_be_visible()
    assert [decision["by"] for decision in served.get(gate)["decisions"]] == [ben]


def test_what_was_typed_outlasts_back_a_filter_a_reload_and_the_end_of_a_session(page, served):
    who = served.issue("typist", "operator", {"case": "drafts"})
    run = served.begin("memo", who=who)
    served.gate(run)
    pile = served.begin("pile", who=who, input=list(range(20)))
    served.state_when(pile, lambda state: len(state["pending_approvals"]) == 20)
    sign_in(page, served, who)
    press_by_keyboard(page, button(page, "Edit").first)
    edit = page.get_by_label("Your version")
    expect(edit).to_be_focused()
    edit.fill("My own words")
    page.keyboard.press("Escape")
    expect(page.get_by_text("Approve takes the version above")).to_be_visible()
    press_by_keyboard(page, button(page, "Edit").first)
    press(page, "Show more")
    expect(page.get_by_role("article")).to_have_count(21)
    served.ask("POST", f"/runs/{pile}/cancel").raise_for_status()
    press(page, "For anyone")
    expect(edit).to_have_value("My own words")

    page.get_by_role("link", name="New run").click()
    page.get_by_label("Briefing").fill("A long briefing")
    upload(page.get_by_label("Files"), facts_txt="Facts")
    page.go_back()
    expect(edit).to_have_value("My own words")
    page.go_forward()
    expect(page.get_by_label("Files")).to_have_value("C:\\fakepath\\facts.txt")
    page.context.clear_cookies()
    page.reload()
    sign_in(page, served, served.issue("onlooker", "operator", {"case": "drafts"}), "new")
    expect(page.get_by_label("Briefing")).to_have_value("")
    page.context.clear_cookies()
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer signed in as onlooker")
    sign_in(page, served, who, "new")
    expect(page.get_by_label("Briefing")).to_have_value("A long briefing")

    visit(page, served, f"runs/{run}")
    press_by_keyboard(page, button(page, "Approve with this edit"))
    served.ended(run)
    assert served.get(f"/runs/{run}/result")["output"] == "My own words"


def test_the_catalog_changes_one_version_and_lets_its_run_go_on(page, served):
    served.model.script("planner", plan_of(task("study"), task("write", "study")))
    served.model.script("generaliser", recipe("case-study"))
    served.ended(served.begin("desk"))
    served.model.script("router", route("PIPELINE", "case-study"))
    served.gate(waiting := served.begin("desk"))
    served.learn("newsletter", "", "active")
    served.learn("newsletter", "", "pending", version=2)
    sign_in(page, served, "operator", "catalog")

    old, new = (page.get_by_role("group", name=f"Version {n} of newsletter", exact=True) for n in (1, 2))
    expect(old).to_contain_text("offered version 2 in place of this one")
    press(new, "Retire", clicks=2)
    expect(old).to_contain_text("New runs are offered this version")
    expect(button(new, "Restore and approve")).to_be_enabled()
    assert [each["status"] for each in served.get("/catalog/newsletter")] == ["active", "retired"]

    learned = page.get_by_role("group", name="Version 1 of case-study", exact=True)
    press_by_keyboard(page, button(learned, "Approve"))
    expect(learned).to_contain_text("1 run waited for this")
    assert served.ended(waiting)["ok"]
    look(page, "catalog")


def test_memory_goes_where_the_page_says_and_its_documents_can_be_looked_after(page, served):
    who = served.issue("librarian", "operator", namespaces=["alpha", "beta"])
    adding = {"namespace": "beta", "files": [{"name": "docs/products.md", "base64": "T2xkLg=="}]}
    served.ask("POST", "/memory/documents", json=adding).raise_for_status()
    sign_in(page, served, who, "memory?view=add")
    page.get_by_role("textbox", name="Namespace").fill("alpha")
    page.get_by_label("Or a note").fill("Alpha's secret")
    press(page, "Add to memory")
    expect(page.get_by_text("Added 1 document to alpha")).to_be_visible()
    expect(page.get_by_label("Or a note")).to_have_value("")
    page.get_by_role("combobox", name="Namespace").select_option("beta")
    expect(page.get_by_role("textbox", name="Namespace")).to_have_value("beta")
    upload(page.get_by_label("Files"), products_md="The box is 20*30*40 cm.")
    press(page, "Add to memory")
    expect(page.get_by_text("Added 1 document to beta: docs/products.md")).to_be_visible()
    assert [len(served.get("/memory/documents", namespace=name)) for name in ("alpha", "beta")] == [1, 1]

    press(page, "Documents")
    page.get_by_label("Part of a name").fill("PRODUCTS")
    page.keyboard.press("Enter")
    press_by_keyboard(page, page.get_by_role("link", name="docs/products.md"))
    expect(page.get_by_role("group", name="The document")).to_have_text("The box is 20*30*40 cm.")
    press_by_keyboard(page, button(page, "Correct"))
    page.get_by_label("Text").fill("The box is 20*30*45 cm.")
    press_by_keyboard(page, button(page, "Save"))
    expect(page.get_by_role("group", name="The document")).to_have_text("The box is 20*30*45 cm.")
    press(page, "Remove")
    look(page, "document")
    press(page, "Yes, remove it")
    expect(page.get_by_text("There are none.")).to_be_visible()
    assert served.get("/memory/documents", namespace="beta") == []
