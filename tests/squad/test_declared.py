"""A squad declares its input and its context."""

import csv
import io
import random
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from comitia import Agent, Each, From, MismatchError, RunFailedError, Squad, SquadError, load_squad, tool
from comitia.formats.inputs import parse_input
from tests.helpers import squad


class Ticket(BaseModel):
    id: str
    amount: float = Field(ge=0)
    count: int = 1
    urgent: bool = False
    due: date | None = None
    kind: Literal["refund", "question"] = "question"

    @field_validator("id")
    @classmethod
    def known(cls, id):
        if id == "void":
            raise ValueError("This ticket was withdrawn.")
        return id


ACCOUNT = {
    "type": "object",
    "properties": {"customer": {"type": "integer"}, "plan": {"type": "string", "default": "free"}},
    "required": ["customer"],
}


@tool
def double(ticket: Ticket) -> float:
    return 2 * ticket.amount


DESK = squad(Each(double), input=list[Ticket], context=ACCOUNT)
FILLED = {"count": 1, "urgent": False, "due": None, "kind": "question"}


def test_tables_as_people_save_them_come_back_as_the_values_that_were_written():
    chance = random.Random(19)
    for _ in range(40):
        tickets = [
            {
                "id": chance.choice(["007", "1e5", "żółć", "true"]),
                "amount": chance.choice([0, 12, 12.5, 1e-7]),
                "count": chance.randint(-3, 3),
                "urgent": chance.random() < 0.5,
                "due": chance.choice([None, "2027-01-31"]),
                "kind": chance.choice(["refund", "question"]),
                "note": chance.choice(["", "12"]),
            }
            for _ in range(chance.randint(1, 5))
        ]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(tickets[0]), delimiter=chance.choice(",;\t"))
        writer.writeheader()
        writer.writerows({k: "" if FILLED.get(k, ...) == v else v for k, v in t.items()} for t in tickets)
        rows = parse_input("tickets.csv", text.getvalue().encode(chance.choice(["utf-8-sig", "utf-16"])))
        admitted = DESK.admit(rows, {"customer": "42", "pinned": "7"})
        assert admitted == (tickets, {"customer": 42, "pinned": "7", "plan": "free"})
        assert DESK.admit(*admitted) == admitted


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"amount": "12,50"}, "item 2, 'amount': This should be a number, not '12,50'."),
        ({"amount": ""}, "item 2, 'amount': This should be a number, not empty."),
        ({"amount": "nan"}, "item 2, 'amount': This should be a number, not 'nan'."),
        ({"amount": "-1"}, "item 2, 'amount': This should be at least 0, not -1."),
        ({"Amount": "1"}, "item 2, 'amount': This is required. Rename 'Amount' if that is it."),
        ({"amount": 1, "count": "1.5"}, "item 2, 'count': This should be a whole number, not 1.5."),
        ({"amount": 1, "kind": "refnd"}, "'kind': This cannot be 'refnd'. Did you mean 'refund'?"),
        ({"amount": 1, "due": 5}, "item 2, 'due': This should be text, not 5."),
        ({"amount": 1, "due": "31/01/2027"}, "item 2, 'due': This should be a valid date"),
        ({"amount": 1, "id": "void"}, "item 2, 'id': This ticket was withdrawn."),
    ],
)
def test_a_mistake_is_named_with_its_item_in_plain_words(row, said):
    with pytest.raises(MismatchError) as raised:
        DESK.admit([{"id": "a", "amount": 1}, {"id": "b", **row}], {"customer": 1})
    assert said in str(raised.value)
    assert [problem.location[:2] for problem in raised.value.problems] == [("input", 1)]


def test_what_is_missing_or_would_change_the_customer_is_refused():
    with pytest.raises(MismatchError, match=r"(?s)The input: This squad needs one.*'customer': This is req"):
        DESK.admit(None, {})
    with pytest.raises(MismatchError, match="'007' would be read as 7"):
        DESK.admit([], {"customer": "007"})


def test_references_and_declarations_are_checked_before_any_run(tmp_path):
    with pytest.raises(SquadError, match=r"no field 'custmer'. Did you mean 'customer'"):
        squad(Agent("a", "A.", memory=From("context.custmer")), context=ACCOUNT)
    with pytest.raises(SquadError, match="A context is a mapping"):
        squad(double, context=[Ticket])
    with pytest.raises(SquadError, match=r"input.type: This is not a JSON schema"):
        squad(double, input={"type": "list"})
    file = tmp_path / "desk.yaml"
    file.write_text("name: d\ninput: [Tiket]\nflow: {each: double, input: {from: 'input[].amont'}}\n")
    with pytest.raises(SquadError, match=r"desk.yaml:2: input: Unknown input model 'Tiket'. Did you mean"):
        load_squad(file, tools=[double, Ticket])
    file.write_text(file.read_text().replace("Tiket", "Ticket"))
    with pytest.raises(SquadError, match="no field 'amont'"):
        load_squad(file, tools=[double, Ticket])
    assert Squad.model_validate(DESK.to_data()).input == DESK.input == ("Ticket",)


async def test_the_worker_holds_a_run_to_the_declaration_however_it_is_started(comitia):
    rows, given = [{"id": "a", "amount": "1.5"}], {"context": {"customer": "42"}, "id": "desk-1"}
    async with comitia.serve(DESK) as client:
        with pytest.raises(MismatchError):
            await client.start(DESK, "Double", input=rows)
        with pytest.raises(RunFailedError, match="'customer': This is required") as raised:
            await client.run("test", "Double", input=rows)
        assert raised.value.kind == "BadInput" and not await client.list()
        result = await client.run("test", "Double", input=rows, **given)
        assert [(row["item"], row["output"]) for row in result.output] == [
            ({"id": "a", "amount": 1.5, **FILLED}, 3)
        ]
        again = await client.start(DESK, "Double", input=rows, only_once=True, strict=True, **given)
        assert again.run_id == result.run_id
        other = await client.start(DESK, "Double", input=[], only_once=True, **given)
        assert other.differs == ["input"]
        [listed] = await client.list(context={"customer": "42"})
        assert listed.context == {"customer": 42, "plan": "free"}
