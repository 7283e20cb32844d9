"""Finds spending that bought nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from sqlalchemy import Connection, case, func, select

from comitia.protocol.payload import Payload
from comitia.quality.scope import Scope
from comitia.quality.spend import Cost, Sums, Tiers, added
from comitia.store.tables import runs, steps

# Fewer than these could be chance.
LEAST_CALLS = 5
LEAST_REVIEWS = 3
EXHAUSTED_SHARE = 0.8
TRIVIAL_INPUT_TOKENS = 2000
TRIVIAL_OUTPUT_TOKENS = 50


class Waste(Payload):
    """One finding of spending that could be avoided.

    Attributes:
        subject: The agent, or the review's name.
        usd: About what mending it would have saved, where that can be told.
    """

    kind: Literal["cache_never_hits", "review_runs_out", "expensive_model"]
    squad: str
    subject: str
    message: str
    usd: float | None = None


def find_waste(db: Connection, scope: Scope, tiers: Tiers, cells: Sequence[Sums]) -> list[Waste]:
    """Return findings, dearest first. `cells` are the work's sums by squad, agent and model."""
    found = [*_idle_caches(cells), *_expensive_models(cells, tiers), *_exhausted_reviews(db, scope)]
    return sorted(found, key=lambda waste: (-(waste.usd or 0), waste.squad, waste.subject))


def _idle_caches(cells: Sequence[Sums]) -> Iterator[Waste]:
    by_agent = defaultdict(list)
    for cell in cells:
        by_agent[cell["squad"], cell["agent"]].append(cell)
    for (squad, agent), parts in by_agent.items():
        cost = Cost.of(parts)
        written = int(added(parts)["reported_cache_writes"])
        if cost.calls >= LEAST_CALLS and written and not cost.cache_read_tokens:
            yield Waste(
                kind="cache_never_hits",
                squad=squad,
                subject=agent,
                usd=-cost.cache_saved_usd if cost.cache_saved_usd else None,
                message=f"{agent} wrote {written:,} tokens to the cache in {cost.calls:,} calls, and read "
                "none back. Keep what changes out of its instructions, or run its calls closer together.",
            )


def _expensive_models(cells: Sequence[Sums], tiers: Tiers) -> Iterator[Waste]:
    fast = tiers.price("fast")
    for cell in cells:
        cost = Cost.of([cell])
        if not (fast and cost.usd and cost.calls >= LEAST_CALLS) or cell["model"] == tiers.models["fast"]:
            continue
        read, written = cost.prompt_tokens / cost.calls, cost.output_tokens / cost.calls
        saving = cost.usd - (cost.priced(fast).usd or 0)
        if read <= TRIVIAL_INPUT_TOKENS and written <= TRIVIAL_OUTPUT_TOKENS and saving > cost.usd / 2:
            yield Waste(
                kind="expensive_model",
                squad=cell["squad"],
                subject=cell["agent"],
                usd=saving,
                message=f"{cell['agent']} uses {cell['model']} to read about {read:,.0f} tokens and write "
                f"{written:,.0f} a call. Try `tier: fast`, and check it with `comitia compare`.",
            )


def _exhausted_reviews(db: Connection, scope: Scope) -> Iterator[Waste]:
    exhausted = func.sum(case((steps.c.stop_reason == "max_rounds", 1), else_=0))
    query = (
        select(runs.c.squad, steps.c.name, func.count(), exhausted)
        .join_from(steps, runs, steps.c.run_id == runs.c.run_id)
        .where(steps.c.kind == "review", steps.c.stop_reason.in_(("done", "max_rounds")))
        .where(steps.c.status != "skipped", steps.c.state["reused"].as_boolean().is_(None))
        .where(runs.c.purpose == "work", *scope.of_runs(), *scope.during(steps.c.ended_at))
        .group_by(runs.c.squad, steps.c.name)
    )
    for squad, name, reviews, ran_out in db.execute(query):
        if reviews >= LEAST_REVIEWS and ran_out >= EXHAUSTED_SHARE * reviews:
            yield Waste(
                kind="review_runs_out",
                squad=squad,
                subject=name,
                message=f"{name} ran out of rounds {ran_out:,} times in {reviews:,}. Give the producer what "
                "the reviewer asks for, or lower `max_rounds`.",
            )
