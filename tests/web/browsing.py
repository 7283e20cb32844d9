"""What the dashboard's tests do on every page."""

import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Error, expect

NOTE_IGNORED_CLICKS = """addEventListener("click", ({ detail, target }) => {
  if (detail === 1) window.wasIgnored = target.closest("button")?.ariaDisabled === "true";
}, true)"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name, clicks=1):
    """Click a button. One that moved at that very moment ignores the pointer, so a person tries again."""
    target = button(within, name)
    for _ in range(5):
        target.click(click_count=clicks)
        if not _was_ignored(target.page):
            return
    raise AssertionError(f"'{name}' never keeps still.")


def _was_ignored(page):
    try:
        return page.evaluate("window.wasIgnored")
    except Error:  # The click has made the page load again, or closed it.
        return False


def sign_in(page, served, who, address="inbox"):
    page.goto(f"{served.public_url}/#/{address}")
    page.get_by_label("Token", exact=True).fill(served.secrets[who])
    page.keyboard.press("Enter")
    expect(page.locator(".account")).to_contain_text(who)


def visit(page, served, address):
    page.goto(f"{served.public_url}/#/{address}")


def tab_to(page, target):
    """Reach a control with the Tab key alone."""
    expect(target).to_be_visible()
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"The keyboard does not reach {target}.")


def press_by_keyboard(page, target):
    tab_to(page, target)
    page.keyboard.press("Enter")


def upload(field, **texts):
    """Choose files, each named by a keyword whose last underscore stands for the dot."""
    names = {".".join(name.rsplit("_", 1)): text.encode() for name, text in texts.items()}
    field.set_input_files([{"name": n, "mimeType": "text/plain", "buffer": b} for n, b in names.items()])


def look(page, name):
    """Check a page narrow and dark, then wide and light. With SCREENSHOTS=FOLDER, also save its pictures."""
    expect(page.locator(".loading")).to_have_count(0)
    for width, scheme in ((390, "dark"), (1440, "light")):
        page.set_viewport_size({"width": width, "height": 1300})
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page).response["violations"]
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        assert [(name, each["id"], each["nodes"][0]["html"]) for each in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        cut_off = "tables => tables.filter(table => table.scrollWidth > table.parentElement.clientWidth + 1)"
        assert page.locator(".stacks").evaluate_all(f"{cut_off}.length") == 0, name
