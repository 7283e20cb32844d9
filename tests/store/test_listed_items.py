import pytest

from comitia import Agent, Each, Pipeline, Squad
from comitia.errors import InputError
from comitia.store.records import listed_items, reading


@pytest.mark.usefixtures("either_store")
async def test_a_long_list_crowds_no_stage_out_and_its_items_come_in_pages(comitia, model, monkeypatch):
    monkeypatch.setattr(reading, "RECENT_STEPS", 5)
    model.always("lister", [f"T{number}" for number in range(1, 13)])
    model.always("sorter", "Sorted.")
    lister = Agent("lister", "List them.", output={"type": "array", "items": {"type": "string"}})
    squad = Squad(name="tickets", flow=Pipeline(lister, Each(Agent("sorter", "Sort it."))))
    async with comitia.serve(squad) as client:
        handle = await client.start(squad, "Go")
        await handle.result()
        run, recent = await handle.summary(), (await handle.recorded_state()).steps
        outline = await client.store.read(listed_items.steps_outside, run, recent)
        page = await client.store.read(listed_items.page, run, "pipeline/each", limit=3, offset=8)
        with pytest.raises(InputError, match="no `each` at 'pipeline'"):
            await client.store.read(listed_items.page, run, "pipeline")
    assert "lister" not in [step.name for step in recent]
    assert [step.path for step in outline] == ["pipeline", "pipeline/lister", "pipeline/each"]
    assert (page.total, page.counts) == (12, {"done": 12})
    assert [(item.number, item.item, item.output) for item in page.items] == [
        (number, f"T{number}", "Sorted.") for number in (9, 10, 11)
    ]
