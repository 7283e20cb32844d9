"""Asks the worker's tier policy, which is a user's code and so never runs in a workflow."""

from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.protocol.conversations import CHOOSE_TIER, TierChoice, TierQuery
from comitia.protocol.failures import Fault, fault
from comitia.protocol.payload import repaired
from comitia.squad.models import TIERS
from comitia.squad.tiers import Work, by_difficulty
from comitia.squad.tools.tool import call_off_loop

_REASON_CHARACTERS = 300


@implements(CHOOSE_TIER)
async def choose_tier(services: Services, query: TierQuery) -> TierChoice:
    """Use the squad's own policy, or else the worker's, or else the default."""
    squad = services.squads.get(query.squad)
    policy = (squad and squad.code.tier_policy) or services.code.tier_policy
    function = policy.function if policy else by_difficulty
    work = Work(
        agent=query.agent,
        task=await services.unpack(query.run, query.task),
        input=await services.unpack(query.run, query.input),
        instructions=(await services.unpack(query.run, query.prompt))["instructions"],
        tools=tuple(query.tools),
        role=query.role,
        rejections=query.rejections,
        context=query.context.data or {},
    )
    name = getattr(function, "__name__", "of this worker")
    try:
        answer = await call_off_loop(function, work)
    except Exception as error:
        message = f"The tier policy {name} raised {error!r}. Correct it, then resume the run."
        raise fault(Fault.TOOL_FAILED, message) from None
    match answer:
        case (tier, str(reason)) if tier in TIERS:
            return TierChoice(tier=tier, reason=repaired(reason[:_REASON_CHARACTERS]))
    remedy = f"Return (tier, reason), where the tier is one of: {', '.join(TIERS)}."
    raise fault(Fault.TOOL_FAILED, f"The tier policy {name} returned {answer!r:.100}. {remedy}")
