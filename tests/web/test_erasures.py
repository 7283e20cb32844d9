def test_a_pinned_operator_erases_only_within_its_own_context(served):
    who = {name: served.issue(name, "operator", {"tenant": name}) for name in ("leaving", "staying")}
    runs = {name: served.begin("memo", "Do it", who[name], context={"user": "ada"}) for name in who}
    for run in runs.values():
        served.gate(run)

    def erase(context, **options):
        return served.ask("POST", "/erasures", who["leaving"], json={"context": context, **options})

    assert [erase(context).status_code for context in ({}, {"tenant": "staying"})] == [422, 403]
    assert erase({"user": "ada"}, dry_run=True).json()["open_runs"] == [runs["leaving"]]
    assert erase({"user": "ada"}).status_code == 409
    erased = erase({"user": "ada"}, cancel=True).json()
    assert (erased["runs"], erased["is_complete"]) == (1, True)
    assert [served.ask("GET", f"/runs/{run}").status_code for run in runs.values()] == [404, 200]
    served.ask("POST", f"/runs/{runs['staying']}/cancel").raise_for_status()
