"""The types of a contract's review, and the step that puts the report together."""

from typing import Literal, get_args

from pydantic import BaseModel

from comitia import tool

Risk = Literal["low", "medium", "high"]


class ContractClause(BaseModel):
    number: str
    text: str


class ContractClauses(BaseModel):
    title: str
    clauses: list[ContractClause]


class ClauseRating(BaseModel):
    risk: Risk
    reason: str


class RatedClause(ContractClause, ClauseRating):
    pass


class ContractReport(BaseModel):
    title: str
    highest_risk: Risk
    clauses: list[RatedClause]


@tool(idempotent=True)
def compile_contract_report(title: str, clauses: list[RatedClause]) -> ContractReport:
    """Put the rated clauses into a report."""
    highest = max((clause.risk for clause in clauses), key=get_args(Risk).index, default="low")
    return ContractReport(title=title, highest_risk=highest, clauses=clauses)
