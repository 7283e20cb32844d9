from contextlib import asynccontextmanager

from temporalio.client import Client

from comitia import Agent, Squad, connect

YES = {"approved": True, "reason": "Good."}
NO = {"approved": False, "reason": "Not yet."}


def agents(names, **options):
    return [Agent(name, f"Be {name}.", **options) for name in names.split()]


def squad(flow, **fields):
    return Squad(name="test", flow=flow, **fields)


def ballot(choice):
    return {"choice": choice, "reason": "Because."}


async def finish(comitia, squad, task="The task", **options):
    """Run a squad that has no gates, and return its result and its report."""
    async with comitia.serve(squad) as client:
        run = await client.start(squad, task, **options)
        return await run.result(), await run.report()


async def gates(run, count=1):
    """Wait until exactly this many approvals are pending."""
    async for state in run.follow():
        if len(state.pending_approvals) == count:
            return state.pending_approvals
    raise AssertionError(f"The run ended {state.status}: {state.error}")


async def workflow_of(client, run):
    return (await client.connection.get()).get_workflow_handle(run.workflow_id)


async def histories(client, run):
    """Return every history of a run, through each continue-as-new."""
    temporal, found, history_id = await client.connection.get(), [], run.run_id
    while history_id:
        found.append(await temporal.get_workflow_handle(run.workflow_id, run_id=history_id).fetch_history())
        history_id = (
            found[-1].events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        )
    return found


@asynccontextmanager
async def idle_client(comitia, address=None):
    """Give a client of the test's store and task queue, with no worker."""
    temporal = await Client.connect(address or comitia.address)
    async with connect(settings=comitia.settings, temporal=temporal, task_queue=comitia.task_queue) as client:
        yield client
