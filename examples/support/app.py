"""The support chat in an application of your own. Run it with: uvicorn examples.support.app:app"""

from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Body, FastAPI, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from comitia import load_squad, serve

squad = load_squad(Path(__file__).with_name("squad.yaml"))


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with serve(squad) as client:
        yield {"comitia": client}


app = FastAPI(lifespan=lifespan)


# The tools trust `account`, so a real application takes it from the customer's session.
@app.post("/accounts/{account}/messages", response_class=EventSourceResponse)
async def talk(request: Request, account: str, text: str = Body(), id: str = Body()):
    chat = {"id": f"support-{account}", "context": {"account": account}, "message_id": id}
    run = await request.state.comitia.start(squad, text, **chat)  # or the chat that is open
    async for event in run.stream_reply(await run.post(text, id=id)):
        yield ServerSentEvent(event=event.kind, data=event.model_dump(mode="json", exclude={"gate"}))
