"""Runs that wait or stop for a limit, a model or an event."""

import re

from playwright.sync_api import expect

from comitia.testing import HttpError
from tests.web.browsing import button, look, press, press_by_keyboard, sign_in, visit


def test_a_limit_is_set_met_raised_and_removed(page, served):
    sign_in(page, served, "operator", "limits")
    press_by_keyboard(page, button(page, "Add a limit"))
    page.get_by_label("Name").fill("monthly")
    page.get_by_label("Calls", exact=True).fill("1")
    page.get_by_label("For each").fill("guest")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 call per month, for each guest.")).to_be_visible()
    try:
        run = served.begin("launch-post", context={"guest": "acme"})
        visit(page, served, f"runs/{run}")
        expect(page.get_by_text("it reached the limit “monthly”")).to_be_visible()
        expect(page.get_by_text("Reached a limit", exact=True)).to_be_visible()

        page.get_by_role("link", name="Cost").click()
        expect(page.get_by_text("100% of the limit monthly is used by acme.")).to_be_visible()
        page.get_by_role("link", name="monthly").click()
        press(page, "Change")
        page.get_by_label("Calls", exact=True).fill("4")
        look(page, "limits")
        press(page, "Save the limit")
        expect(page.get_by_text("4 calls per month, for each guest.")).to_be_visible()
        expect(page.get_by_role("row", name="acme")).to_contain_text("25%")
        press(page, "Remove")
        press(page, "Yes, remove it")
        expect(page.get_by_text("There are no limits")).to_be_visible()
    finally:
        served.ask("DELETE", "/limits/monthly")


def test_a_flow_waits_out_an_outage_and_then_for_an_event_that_is_sent_by_hand(page, served):
    served.model.always("seller", HttpError.overloaded())
    run = served.begin("checkout", "Sell a lamp")
    sign_in(page, served, "operator", f"runs/{run}")
    expect(page.get_by_text("The run goes on when it is back.")).to_be_visible()
    expect(page.locator(".flow dd")).to_have_text(re.compile(r"^claude-\S+$"))
    served.model.always("seller", "Sold.")

    press(page, "Send it by hand")
    page.get_by_label("Its data").fill('{"amount": 40')
    press(page, "Send the event")
    expect(page.get_by_role("alert")).to_contain_text("cannot be read as JSON")
    page.get_by_label("Its data").fill('{"amount": 40}')
    look(page, "event")
    press_by_keyboard(page, button(page, "Send the event"))
    expect(page.get_by_role("group", name="Output", exact=True)).to_have_text("Sold. Paid 40.")
    tops = [node.bounding_box()["y"] for node in page.locator(".node").all()]
    assert len(tops) == 3 and tops == sorted(set(tops))
