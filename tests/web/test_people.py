def test_a_question_is_answered_and_a_run_steered_and_paused_in_the_callers_name(served):
    run = served.begin("offsite", context={"case": "steered"})
    question = served.gate(run)
    (listed,) = served.get("/approvals", "approver", context="case=steered")["items"]
    assert (listed["kind"], listed["answer_schema"]["type"]) == ("question", "integer")

    def post(path, who="operator", **body):
        return served.ask("POST", path, who, json=body or None)

    assert post(f"/runs/{run}/unpause").status_code == 409
    assert post(f"/runs/{run}/pause").json()["by"] == "operator"
    assert "may not answer" in post(f"{question}/answer", answer=12).text
    assert post(f"{question}/answer", "approver", answer="many").status_code == 409
    assert post(f"{question}/answer", "approver", answer="12").json()["answer"] == 12
    assert "already answered by approver" in post(f"{question}/answer", "approver", answer=1).text
    assert post(f"/runs/{run}/steer", text="By train.", step="nobody").status_code == 409
    assert post(f"/runs/{run}/steer", text="By train.").json()["number"] == 1
    state = served.get(f"/runs/{run}/state")
    assert (state["paused"], state["notes"][0]["text"]) == (True, "By train.")
    assert served.model.requests_of("organiser") == []
    post(f"/runs/{run}/unpause").raise_for_status()
    served.ended(run)
    assert '<person_note from="operator"' in served.model.requests_of("organiser")[0].last
    assert served.get(question)["answer"] == 12
    assert post(f"/runs/{run}/steer", text="Late.").status_code == 409
