import httpx

from comitia import Agent, Approval, Pipeline, tool
from comitia.store.access import tokens
from comitia.testing import call
from comitia.web import create_app
from comitia.web.site import Site
from tests.helpers import gates, squad


async def test_with_no_key_only_a_decision_that_leads_to_no_model_call_is_taken(comitia, model):
    acts = []

    @tool(approval=True)
    def pay(note: str) -> str:
        acts.append(note)
        return "Paid"

    model.script("cashier", call("pay", note="asked"), "Done")
    flow = squad(Pipeline(Agent("cashier", "Pay.", tools=[pay]), pay, Approval()))
    async with comitia.serve(flow) as client:
        site = Site(client, comitia.settings, [flow], has_worker=True, rehearsals_only=True)
        secret = await client.store.write(tokens.issue, "ana", "operator", None, ())
        options = {"base_url": "http://127.0.0.1/api", "headers": {"Authorization": f"Bearer {secret}"}}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(site)), **options) as http:
            run = await client.start(flow, "Go")

            async def decide(action):
                (gate,) = await gates(run)
                return await http.post(f"/runs/{run.run_id}/approvals/{gate.id}", json={"action": action})

            for action in ("approve", "reject"):
                refused = await decide(action)
                assert (refused.status_code, "ANTHROPIC_API_KEY" in refused.text, acts) == (503, True, [])
            await run.approve(by="ana")
            # The same tool as a step of its own leads to no model.
            assert (await decide("approve")).status_code == 200
            await gates(run)
            assert (await http.post(f"/runs/{run.run_id}/cancel?force=true")).status_code == 202
            assert ((await run.state()).status, acts) == ("cancelled", ["asked", "Done"])
