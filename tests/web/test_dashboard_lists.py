"""Starting on a CSV, long lists, many tabs, and finding runs and their cost."""

import csv
import re
import threading
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import expect

from comitia.testing import HttpError, Reply
from tests.quality.ledgers import add_call, add_run
from tests.web.browsing import button, look, press, press_by_keyboard, sign_in, upload, visit


def test_a_squad_is_started_on_a_csv_whose_mistakes_are_shown_first_and_then_tried_dry(page, served):
    sign_in(page, served, "operator", "new")
    page.get_by_role("combobox", name="Squad").select_option("orders")
    page.get_by_label("Briefing").fill("Pack these")
    upload(page.get_by_label("Data file"), orders_csv="sku,quantity\nA-1,two\nB-2,0\n")
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile("item 1.*whole number.*item 2.*at least 1", re.S)
    )
    upload(page.get_by_label("Data file"), orders_csv="\ufeffsku;quantity\r\nŻ-1;2\r\nB-2;30\r\n")
    expect(page.get_by_role("cell")).to_have_text(["Ż-1", "2", "B-2", "30"])
    press(page, "Start run")
    expect(page.get_by_role("alert")).to_have_text("Customer is empty. Fill it in.")
    page.get_by_role("textbox", name="Customer").fill("birch\n")
    look(page, "new")
    press_by_keyboard(page, button(page, "Start run"))
    expect(page.get_by_text("2 of 2 items succeeded.")).to_be_visible()
    view = served.get(f"/runs/{page.url.rpartition('/')[2]}")
    assert (view["input"][0], view["run"]["context"]) == (
        {"sku": "Ż-1", "quantity": 2},
        {"customer": "birch"},
    )

    press(page, "What if")
    page.get_by_label("The step to change").select_option("each")
    page.get_by_label("Its output").fill('["By hand"]')
    press(page, "Start the dry run")
    expect(page.get_by_text("This is a dry run.")).to_be_visible()
    expect(page.get_by_role("group", name="Output", exact=True)).to_contain_text("By hand")
    expect(page.get_by_role("heading", name="Items")).to_have_count(0)


def test_runs_and_their_cost_are_found_by_words_customer_and_dates_in_the_address(page, served):
    who = served.issue("manager", "viewer", {"office": "west"})
    days = {"acme": [(3, 1), (3, 31), (4, 1)], "birch": [(3, 15)]}
    with served.store.writing() as db:
        for customer, dates in days.items():
            for at in (datetime(2024, month, day, 23, tzinfo=UTC) for month, day in dates):
                context, task = {"office": "west", "customer": customer}, f"Invoice of {at:%d %B}"
                stop = (
                    {"status": "completed", "stop_reason": "budget_exceeded"} if customer == "birch" else {}
                )
                run = add_run(db, ok=not stop, at=at, context=context, task=task, words=task.lower(), **stop)
                add_call(db, run, at=at, input=500_000)
    sign_in(page, served, who, "runs")
    titles = page.locator("a.title")
    press(page, "Failed or stopped")
    expect(titles).to_have_text(["Invoice of 15 March"])
    page.go_back()
    page.get_by_label("Words or id").fill("march")
    page.keyboard.press("Enter")
    expect(titles).to_have_count(3)
    page.get_by_label("Customer or context").fill("acme")
    page.keyboard.press("Tab")
    expect(titles).to_have_count(2)
    page.get_by_label("From").fill("2024-03-02")
    page.get_by_label("To", exact=True).fill("2024-03-31")
    page.reload()
    expect(titles).to_have_text(["Invoice of 31 March"])
    look(page, "runs")

    page.get_by_role("link", name="Cost").click()
    page.get_by_label("Period").select_option(index=3)
    expect(page.get_by_label("From")).to_have_value(re.compile("-01$"))
    page.get_by_label("From").fill("2024-03-01")
    page.get_by_label("To", exact=True).fill("2024-03-31")
    page.get_by_label("Split by").select_option("Customer")
    page.reload()
    rows = page.get_by_role("group", name="Cost by Customer").locator("tbody tr, tfoot tr")
    expect(rows).to_have_text(
        [re.compile(rf"^{name}.*\${usd}.00$") for name, usd in (("acme", 2), ("birch", 1), ("Total", 3))]
    )
    expect(rows.last).not_to_contain_text("–")
    look(page, "cost")


def test_a_list_is_followed_cancelled_resumed_and_its_failures_are_retried(page, served):
    flowing, broken = threading.Event(), {"T3", "T11"}

    def sort(request):
        ticket = re.search(r"T\d+", request.text)[0]
        if ticket in broken:
            return HttpError(400, message=f"{ticket} is unreadable")
        return Reply(f"Sorted {ticket}", hold=flowing if int(ticket[1:]) > 26 else None)

    served.model.always("sorter", sort)
    run = served.begin("tickets", "Sort these", input=[{"id": f"T{n}"} for n in range(1, 31)])
    sign_in(page, served, "operator", f"runs/{run}")
    expect(page.get_by_text(re.compile(r"2\d of 30 items succeeded, 2 failed, \d+ to go"))).to_be_visible()
    served.model.wait_for("sorter", 30)
    served.state_when(run, lambda state: state["usage"]["calls"] == 24)
    press(page, "Cancel run")
    press(page, "Yes, cancel")
    expect(page.get_by_text("24 of 30 items succeeded, 2 failed, 4 not finished.")).to_be_visible()
    served.ended(run, "cancelled")
    flowing.set()
    expect(page.locator(".stat").first).to_contain_text("calls which were cut off")
    expect(button(page, "Retry the 2 that failed, and do the other 4")).to_be_visible()
    press(page, "Succeeded")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download 24 items as CSV").click()
    rows = list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
    assert len(rows) == 24 and all(row["output"] == f"Sorted {row['id']}" for row in rows)

    press(page, "Resume")
    press(page, "Yes, resume")
    expect(page.get_by_text("All 30 items were tried, and 2 did not succeed.")).to_be_visible()
    press(page, "Failed")
    expect(page.get_by_role("group", name="Items", exact=True).locator("tbody tr")).to_contain_text(
        ["T3 is unreadable", "T11 is unreadable"]
    )
    press_by_keyboard(page, button(page, "Show item 11"))
    expect(page.get_by_role("heading", name="sorter 11")).to_be_visible()
    look(page, "list")

    broken.clear()
    asked = served.model.counts["sorter"]
    press(page, "Retry the 2 that failed")
    press_by_keyboard(page, button(page, "Yes, resume"))
    expect(page.get_by_text("30 of 30 items succeeded.")).to_be_visible()
    assert served.model.counts["sorter"] == asked + 2
    latest = page.url
    page.get_by_role("link", name="Resumes an earlier run").click()
    page.get_by_role("link", name="Go to the latest run").click()
    expect(page).to_have_url(latest)


def test_seven_tabs_on_a_run_all_follow_it(page, served):
    run = served.begin("board")
    served.gate(run)
    sign_in(page, served, "approver", f"runs/{run}")
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs:
        visit(tab, served, f"runs/{run}")
        expect(button(tab, "Approve")).to_be_visible()
    press(tabs[3], "Approve")
    for tab in tabs:
        expect(tab.get_by_text("Completed", exact=True)).to_be_visible()
