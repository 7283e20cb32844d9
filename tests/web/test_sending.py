def test_an_event_moves_a_waiting_run_on_and_its_repeat_is_harmless(served):
    run = served.begin("shipping")
    state = served.state_when(run, lambda state: state["awaited_events"])
    assert [event["name"] for event in state["awaited_events"]] == ["paid"]

    def send(**event):
        return served.ask("POST", f"/runs/{run}/events", json=event)

    assert send(name="payed").status_code == 409
    assert send(name="paid", data="x" * 70_000).status_code == 422
    assert send(name="paid", data={"amount": 5}, id="c1").json()["status"] == "delivered"
    served.ended(run)
    assert (send(name="paid", id="c1").json()["status"], send(name="paid").status_code) == ("repeat", 409)
    assert served.get(f"/runs/{run}")["result"]["output"] == {"amount": 5}
