"""Chatting, answering and steering."""

from playwright.sync_api import expect

from comitia.testing import HttpError, call
from tests.web.browsing import button, look, press, press_by_keyboard, sign_in, tab_to


def say(page, text):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("log")).to_contain_text(text)


def test_a_chat_keeps_its_messages_through_a_gate_a_failure_and_a_resume(page, served):
    replies = ["Welcome.", call("pay_back", order=5, usd=30), "Refunded, **in full**.", HttpError(400)]
    served.model.script("concierge", *replies)
    run = served.begin("concierge", "Hello")
    sign_in(page, served, "operator", f"runs/{run}")
    log = page.get_by_role("log")
    expect(log).to_contain_text("Welcome.")

    say(page, "The box was 20*30*40 cm, *not* 50")
    expect(page.get_by_text("The reply waits for a person")).to_be_visible()
    look(page, "chat")
    press(page, "Comment")
    page.get_by_label("Comment", exact=True).fill("Only this once")
    press(page, "Approve with this comment")
    expect(log.locator("strong")).to_have_text("in full")
    assert "Only this once" in str(served.model.requests_of("concierge")[-1].body)

    say(page, "And my coat?")
    expect(log).to_contain_text("could not reply")
    expect(log).to_contain_text("And my coat?")
    press(page, "Cancel run")
    press(page, "Yes, cancel")
    press(page, "Resume")
    press(page, "Yes, resume")
    expect(page.get_by_role("link", name="Resumes an earlier run")).to_be_visible()
    say(page, "Are you there?")
    expect(log.locator(".mine .text")).to_contain_text(
        ["Hello", "20*30*40", "And my coat?", "Are you there?"]
    )

    resumed = page.url.rpartition("/")[2]
    press(page, "End the conversation", clicks=2)
    expect(button(page, "Yes, end it")).to_be_enabled()
    assert served.get(f"/runs/{resumed}/conversation")["is_open"]
    press(page, "Yes, end it")
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    expect(page.get_by_text("This run takes no more messages.")).to_be_visible()


def test_a_paused_run_is_steered_and_its_questions_are_answered_by_keyboard(page, served):
    served.model.script("host", call("ask_person", question="Where?", choices=["Lisbon", "Porto"]), "Booked.")
    run = served.begin("retreat", "Two days in May")
    served.gate(run)
    sign_in(page, served, "operator", f"runs/{run}")
    press_by_keyboard(page, button(page, "Pause"))
    expect(page.get_by_text("operator paused this run")).to_be_visible()
    press_by_keyboard(page, button(page, "Steer"))
    expect(page.get_by_label("Your note")).to_be_focused()
    page.keyboard.type("Keep it cheap")
    press_by_keyboard(page, button(page, "Send the note"))
    expect(page.get_by_text("steered: “Keep it cheap”")).to_be_visible()

    tab_to(page, page.get_by_label("Your answer"))
    page.keyboard.type("a dozen\n")
    expect(page.get_by_role("alert")).to_contain_text("Your answer must be a whole number")
    page.get_by_label("Your answer").fill("12")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_contain_text("You answered:")
    assert not served.model.requests_of("host")

    press_by_keyboard(page, button(page, "Unpause"))
    tab_to(page, page.get_by_label("Lisbon"))
    page.keyboard.press("ArrowDown")
    look(page, "question")
    press_by_keyboard(page, button(page, "Send answer"))
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    first, last = served.model.requests_of("host")
    assert "12" in first.text and "Keep it cheap" in first.text and "Porto" in str(last.tool_results)
