from comitia import Agent, Approval, Budget, Parallel, Pipeline, Review, Squad

market, tech, writer, editor = (Agent(name, f"Be {name}.") for name in ("market", "tech", "writer", "editor"))
SQUAD = Squad(
    name="launch-post",
    budget=Budget(usd=0.5),
    flow=Pipeline(
        Parallel(market, tech), Review(writer, editor, max_rounds=3), Approval("Publish?", timeout="3d")
    ),
)


async def test_it_researches_writes_reviews_and_waits(comitia, model):
    model.script("market", "Buyers want speed.")
    model.script("tech", "It is fast.")
    model.script("writer", "Draft one", "Draft two")
    model.script("editor", {"approved": False, "reason": "Too dull."}, {"approved": True, "reason": "Good."})
    async with comitia.serve(SQUAD) as client:
        run = await client.start(SQUAD, "Announce the API")
        state = await run.wait()
        assert state.status == "waiting_human", state.error
        assert [(gate.prompt, gate.subject) for gate in state.pending_approvals] == [
            ("Publish?", "Draft two")
        ]
        await run.approve(by="ana")
        result = await run.result()
        report = await run.report()
    model.verify()
    assert (result.ok, result.stop_reason, result.output) == (True, "done", "Draft two")
    assert result.usage.calls == 6
    assert result.usage.by_agent["writer"].calls == 2
    assert "Too dull." in model.requests_of("writer")[1].last
    assert "pipeline/review/2/writer" in [step.path for step in report.steps]
    statuses = [change.status for change in report.status_changes]
    assert statuses == ["pending", "running", "waiting_human", "running", "completed"]
