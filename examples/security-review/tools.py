"""The last step of a review that lets the change through. Set your pull request's status here."""

from comitia import tool


@tool(idempotent=True)
def conclude_security_review(findings: str | None) -> dict:
    """Say that the change may be merged, and with which accepted findings."""
    return {"may_merge": True, "accepted_findings": findings}
