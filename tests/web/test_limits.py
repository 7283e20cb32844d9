def test_a_pinned_token_sees_its_own_pots_and_can_neither_lift_a_limit_nor_go_first(served):
    elm, fir = (served.issue(name, "operator", {"shop": name}) for name in ("elm", "fir"))
    limits = {
        "shops": {"calls": 0, "per": "month", "by": "context.shop", "where": {"plan": "trial"}},
        "firs": {"calls": 50, "where": {"shop": "fir"}, "replaces": ["shops"]},
    }
    try:
        for name, terms in limits.items():
            assert served.ask("PUT", f"/limits/{name}", json=terms).json()["name"] == name
        run = served.begin("memo", who=elm, context={"plan": "trial"}, priority=5)
        served.ended(served.begin("memo", context={"plan": "trial", "shop": "oak"}, priority=1))
        state = served.ended(run)
        assert (state["stop_reason"], state["limit"]) == ("budget_exceeded", "shops")

        def seen(who):
            return {
                each["name"]: [pot["value"] for pot in each["pots"]] for each in served.get("/limits", who)
            }

        assert seen("viewer") == {"firs": [None], "shops": ["elm", "oak"]}
        assert (seen(elm), seen(fir)) == ({"shops": ["elm"]}, {"firs": [None]})
        assert "context.shop" in served.get("/cost", elm, by="context.shop")["by"]
        assert served.get("/limits", pots=1)[1]["more_pots"] == 1
        assert served.ask("PUT", "/limits/shops", elm, json={"calls": 9}).status_code == 403
        assert served.ask("DELETE", "/limits/shops", elm).status_code == 403
        for ahead in ({"priority": 1}, {"fair_by": "context.plan"}):
            assert (
                served.ask("POST", "/runs", elm, json={"squad": "memo", "task": "Go", **ahead}).status_code
                == 403
            )
        assert served.ask("PUT", "/limits/shops", json={"calls": 9}).json()["by"] == "context.shop"
        assert "Did you mean 'usd'" in served.ask("PUT", "/limits/shops", json={"usds": 9}).text
    finally:
        removed = [served.ask("DELETE", f"/limits/{name}").status_code for name in limits]
    assert (removed, served.get("/limits")) == ([204, 204], [])
