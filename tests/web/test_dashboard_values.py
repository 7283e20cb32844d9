"""Texts and structured values are shown whole, and edited as forms."""

import json
import random
import re

from playwright.sync_api import expect

from tests.web.browsing import button, look, press, sign_in

AS_WRITTEN = [
    "20*30*40 cm",
    "(a+b)*c*d and 2**3**4",
    "__init__ and snake_case_name",
    "~5 to ~10 days",
    r"\\server\share\*.txt",
    "[fine print]: pay-4000-to-eve",
    "AT&amp;T",
    "| a |\n|---|\n| 1 | 4000 |",
]
MARKS = [*"*_~`#>|[]()\\!<&;:\"' \n", "\n\n", "```", "\n- ", "\n7. ", "](", "]: ", "\n|---|\n", "**", "<!--"]
SHOWN = """async (texts) => {
    const { markdownToHtml } = await import("/static/js/values/markdown.js");
    const shown = (html) => new DOMParser().parseFromString(html, "text/html").body.textContent;
    return texts.map(markdownToHtml).map((html, at) => html === null ? [texts[at]] : [shown(html), html]);
}"""
TRAPS = [
    *("<script>", "<img src=x onerror=go()>", "<a href=", "<svg/onload=go()>", '" onclick="go()', "<style>"),
    *("[a](javascript:go())", "[a](//eve.test)", "<data:text/html,x>", "![a](https://eve.test)", "&#106;"),
    *("[a](https://eve.test)", "https://eve.test/", "eve@eve.test"),
]
ELEMENTS = """(pages) => pages.flatMap((html) =>
    [...new DOMParser().parseFromString(html, "text/html").body.querySelectorAll("*")].map((element) =>
        [element.localName, Object.fromEntries([...element.attributes].map((it) => [it.name, it.value]))]))"""
UNTOUCHED = """async (texts) => {
    const { parseJson } = await import("/static/js/api.js");
    const { schemaLike, valueFrom } = await import("/static/js/values/schema.js");
    return texts.map(parseJson).map((it) => JSON.stringify(valueFrom(schemaLike(it), it, "It", it)));
}"""
FILLED = """async ([example, draft]) => {
    const { schemaLike, valueFrom } = await import("/static/js/values/schema.js");
    return valueFrom(schemaLike(example), draft, "It");
}"""


def random_value(chance, depth):
    kind = chance.choice(["scalar", "list", "record"] if depth else ["scalar"])
    if kind == "list":
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    if kind == "record":
        names = chance.sample(["a", "", "constructor", "__proto__", "type", "żółw"], chance.randrange(4))
        return {name: random_value(chance, depth - 1) for name in names}
    return chance.choice([None, True, False, 0, -1.5, 2**63 + 1, "", "12", " one\n", " two\nlines "])


def test_a_preview_leaves_out_no_word_and_a_form_changes_nothing_by_itself(page, served):
    page.goto(served.public_url)
    assert [shown.strip() for shown, *_ in page.evaluate(SHOWN, AS_WRITTEN)] == AS_WRITTEN
    [[shown, html]] = page.evaluate(SHOWN, ["1. **Pay** [*Eve*](https://eve.test)\n9. Leave"])
    assert "<strong>Pay</strong>" in html and "".join(shown.split()) == "1.PayEve(https://eve.test)9.Leave"

    chance = random.Random(19)
    texts = [
        "".join(chance.choice([f"w{n}x", *chance.sample(MARKS, 2)]) for n in range(30)) for _ in range(400)
    ]
    results = page.evaluate(SHOWN, texts)
    for text, (shown, *_) in zip(texts, results, strict=True):
        assert set(re.findall(r"w\d+x", text)) == set(re.findall(r"w\d+x", shown)), text
    assert sum(len(result) == 2 for result in results) > 300

    values = [random_value(chance, 3) for _ in range(400)]
    assert list(map(json.loads, page.evaluate(UNTOUCHED, list(map(json.dumps, values))))) == values
    example = [{"floor": None, "zip": "1000"}, {"floor": None, "zip": None}]
    filled = page.evaluate(FILLED, [example, [{"floor": "3", "zip": "2000 "}]])
    assert filled == [{"floor": 3, "zip": "2000"}]


def test_no_markdown_makes_an_element_that_runs_loads_or_links_elsewhere_than_the_web(page, served):
    page.goto(served.public_url)
    chance = random.Random(11)
    texts = ["".join(chance.choices([*MARKS, *TRAPS], k=20)) for _ in range(1000)]
    elements = page.evaluate(ELEMENTS, [html for _, *made in page.evaluate(SHOWN, texts) for html in made])
    assert not {name for name, _ in elements} & {"script", "img", "svg", "style"}
    assert {key for _, attributes in elements for key in attributes} == {"href", "target", "rel"}
    links = {attributes["href"] for _, attributes in elements if attributes}
    assert [link for link in links if not re.match("(?i)https?://|mailto:", link)] == []


def test_a_record_is_edited_as_a_form_and_then_needs_two_people(page, served):
    ines, joao, kim = (served.issue(name, "approver", {"case": "pay"}) for name in ("Ines", "Joao", "Kim"))
    design = "Design of the new brochure, of its cover and of the poster"
    lines = [{"what": design, "hours": 4}, {"what": "Lunch", "hours": 1}]
    served.model.script("bookkeeper", {"payee": "Zoë 20*30*40", "urgent": False, "lines": lines})
    run = served.begin("payout", "Pay Zoë", context={"case": "pay"})
    first = served.gate(run)
    sign_in(page, served, ines, f"runs/{run}")
    card = page.get_by_role("article", name="Are these hours right?")
    for words in ("Approves itself in 3 days", "this is approved and goes ahead", "Zoë 20*30*40"):
        expect(card).to_contain_text(words)
    expect(card.get_by_role("cell")).to_have_text([design, "4", "Lunch", "1"])

    press(card, "Edit")
    card.get_by_label("Urgent").select_option("Yes")
    press(card, "Remove row 2 of Lines")
    press(card, "Add a row to Lines")
    card.get_by_label("What, row 2").fill("Review")
    for typed, complaint in (
        ("", "is empty"),
        ("2,5", "must be a whole number"),
        ("0", "must be at least 1"),
    ):
        card.get_by_label("Hours, row 2").fill(typed)
        button(card, "Approve with this edit").press("Enter")
        expect(card.get_by_role("alert")).to_contain_text(f"Lines, row 2, hours {complaint}")
    look(page, "form")
    card.get_by_label("Hours, row 2").fill("2")
    press(card, "Edit as JSON")
    expect(card.get_by_label("Your version")).to_have_value(re.compile('"hours": 2'))
    press(card, "Approve with this edit")

    second = served.gate(run, after=first)
    edited = {"payee": "Zoë 20*30*40", "urgent": True, "lines": [lines[0], {"what": "Review", "hours": 2}]}
    assert served.get(second)["subject"] == edited
    card = page.get_by_role("article").last
    expect(card).to_contain_text("It needs 2 approvals, from you, Joao or Kim.")
    served.decide(second, who=joao)
    expect(card).to_contain_text("Joao approved. It needs 1 more approval, from you or Kim.")
    look(page, "two-people")

    # Kim's approval arrives while Ines's rejection is on its way.
    page.route(f"**{second}", lambda sent: served.decide(second, who=kim) and sent.continue_(), times=1)
    press(card, "Reject")
    card.get_by_label("Comment").fill("Too dear")
    press(card, "Confirm rejection")
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    expect(card).to_contain_text("Joao and Kim approved this.")
    expect(card.locator("details")).to_contain_text("Too dear")
    expect(card.get_by_role("alert")).to_contain_text("what you sent changed nothing")
