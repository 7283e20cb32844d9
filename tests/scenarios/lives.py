"""Draws a life from one number: a tree, its budget, and all that befalls its first run and its resumes.

To add something that can befall a run, list it in `MISHAPS` and give `Watch` in `player.py` a method of its
name. To add a way of editing a squad, list a function in `EDITS`.
"""

import random
from dataclasses import dataclass, field, replace

from tests.scenarios.nodes import Node
from tests.scenarios.trees import KINDS, Mix, TreeDrawer, draw_rule

MISHAPS = ("cancel", "terminate", "reset", "restart")
# These befall a run too, and excuse no broken promise.
INTERVENTIONS = ("steer", "pause")


@dataclass(frozen=True)
class Mishap:
    """It strikes once the run has made `after` calls, acts and requests. A reset also strikes an ended run.

    Attributes:
        share: How far back in the history a reset goes, which node a note is for, or how long a pause is.
        reapplies: A reset sends the later decisions again, as Temporal does by default.
    """

    kind: str
    after: int
    share: float = 0
    reapplies: bool = False


@dataclass(frozen=True)
class Edit:
    """New options and traits for one node."""

    kind: str
    node: str
    options: dict | None = None
    traits: dict = field(default_factory=dict)

    def applied_to(self, tree):
        if not (line := tree.line_to(self.node)):
            return tree
        node = line[-1]
        return tree.with_node(
            node.id, replace(node, options=self.options or node.options, traits=node.traits | self.traits)
        )


@dataclass(frozen=True)
class WhatIf:
    """A dry resume.

    Attributes:
        redo: The node to name in `--from`.
        replaced: The node to name in `--set`.
        is_edited: It tries the squad that the next start will have.
    """

    redo: str | None = None
    replaced: str | None = None
    is_edited: bool = False


@dataclass(frozen=True)
class Chapter:
    """One start: of the first run, or of a resume.

    Attributes:
        scale: Its caps, as a multiple of the first run's.
        redo: The node to name in `--from`.
        has_rival: A second resume is queued beside it, under another workflow id.
        what_if: Tried once it has ended.
    """

    scale: int = 1
    edits: tuple[Edit, ...] = ()
    redo: str | None = None
    has_rival: bool = False
    mishaps: tuple[Mishap, ...] = ()
    what_if: WhatIf | None = None


@dataclass(frozen=True)
class Guarding:
    """The chances that the squad's guard blocks a reply or a result, and that it fails on one."""

    blocks: float = 0
    failures: float = 0


@dataclass(frozen=True)
class Temper:
    """How the model and the people behave.

    Attributes:
        faults: The chance that an attempt at a call fails.
        is_greedy: Every reply uses all of its `max_tokens`.
        counts_oddly: Hashes are dense in tokens, and the fallback model counts 35% more.
        refusals: The chance that people say no at a gate.
        outage: The request at which every model goes down, and for how many seconds. Runs wait it out.
    """

    faults: float = 0
    is_greedy: bool = False
    counts_oddly: bool = False
    refusals: float = 0
    outage: tuple[int, float] | None = None
    guarding: Guarding | None = None

    def secret(self, whose):
        """Return what someone adds to their words for the guard to remove."""
        return f" secret-{whose}" if self.guarding else ""


@dataclass(frozen=True)
class Life:
    seed: int
    leaning: str
    tree: Node
    budget: dict
    chapters: tuple[Chapter, ...] = (Chapter(),)
    temper: Temper = Temper()
    settings: dict = field(default_factory=dict)
    limit: dict = field(default_factory=dict)
    # How many a person sends to its chat, if it has one.
    messages: int = 0
    has_notices: bool = False

    def tree_in(self, chapter):
        tree = self.tree
        for edit in (edit for earlier in self.chapters[: chapter + 1] for edit in earlier.edits):
            tree = edit.applied_to(tree)
        return tree

    def limit_in(self, chapter):
        """Return the limit that the life shares with a neighbour. A resume raises it, like the budget."""
        return {name: cap * self.chapters[chapter].scale for name, cap in self.limit.items()}

    def caps_in(self, chapter):
        scale = self.chapters[chapter].scale
        return {name: cap * scale for name, cap in self.budget.items() if name != "on_exceeded"}


def new_rule(rng, node):
    if node.options.get("on_timeout") == "approve" and rng.random() < 0.7:
        return Edit("rule", node.id, node.options | {"on_timeout": "expire"})
    return Edit("rule", node.id, {"prompt": node.options["prompt"], **draw_rule(rng, 0.2)})


def new_prompt(rng, node):
    return Edit("prompt", node.id, node.options | {"prompt": f"Go on, take {rng.randint(2, 999)}?"})


def new_instructions(rng, node):
    return Edit("instructions", node.id, traits={"manner": f", take {rng.randint(2, 999)}"})


def new_item(rng, node):
    items = list(node.traits["items"])
    items.insert(rng.choice([0, 0, 1]), f"new{len(items)}")
    return Edit("item", node.id, traits={"items": tuple(items)})


EDITS = {"approval": (new_rule, new_rule, new_prompt), "agent": (new_instructions,), "each": (new_item,)}


@dataclass(frozen=True)
class Leaning:
    """What a life has most of. The numbers after `mix` are chances, but for `resumes`."""

    mix: Mix
    kinds: tuple[str, ...] = tuple(KINDS)
    refusals: float = 0.1
    tight_budget: float = 0.15
    mishaps: float = 0.15
    edits: float = 0.3
    rivals: float = 0.1
    resumes: tuple[int, ...] = (0, 1, 1, 2)


LEANINGS = {
    "anything": Leaning(
        Mix(misconduct=0.15, heavy=0.05, timeouts=0.2, listers=0.3, questions=0.25), tight_budget=0.7
    ),
    "refusals": Leaning(
        Mix((1, 1, 2), misconduct=0.15, timeouts=0.2, questions=0.25), refusals=0.3, resumes=(0, 0, 1)
    ),
    "tools": Leaning(Mix((1, 4, 0.3), misconduct=0.5), refusals=0.05, resumes=(1, 2)),
    "edits": Leaning(
        Mix((1, 3, 2), tools=("post", "ping", "look", "pay", "transfer"), timeouts=0.5, listers=0.5),
        kinds=("each", "each", "pipeline", "pipeline", "parallel", "review"),
        edits=1,
        resumes=(1, 2),
    ),
    "money": Leaning(Mix((8, 1, 0), tools=("look", "post"), heavy=0.5), tight_budget=1, rivals=0.3),
    "mishaps": Leaning(
        Mix((1, 2, 1), misconduct=0.25, questions=0.25), refusals=0.2, mishaps=0.9, rivals=0.3
    ),
    "faults": Leaning(Mix((5, 1, 1)), tight_budget=1, resumes=(1,)),
}


def draw_life(seed):
    """Draw a life. Seeds in a row take the leanings, and the kinds of root, in turn."""
    rng = random.Random(seed)
    name = list(LEANINGS)[seed % len(LEANINGS)]
    leaning = LEANINGS[name]
    drawer = TreeDrawer(rng, leaning.mix, random.Random(f"flows {seed}"))
    tree = drawer.tree(leaning.kinds[seed % len(leaning.kinds)])
    is_heavy = name == "money"
    temper = Temper(
        faults=0.15 if name == "faults" else rng.choice([0, 0, 0.1]),
        is_greedy=is_heavy or rng.random() < 0.2,
        counts_oddly=is_heavy,
        refusals=leaning.refusals,
    )
    settings = {
        "history_events": rng.choice([1, 10, 20, 35, 60, *([] if name == "faults" else [2000] * 6)]),
        # A worker has as many threads for tools, so a few hung ones fill its pool.
        "max_activities": rng.choice([1, 2, 50]) if name == "tools" else 50,
    }
    is_tight = rng.random() < leaning.tight_budget
    budget = draw_budget(rng, 3 if is_heavy else 1) if is_tight else {"calls": 30}
    life = Life(seed, name, tree, budget, (Chapter(mishaps=_mishaps(rng, leaning)),), temper, settings)
    life = replace(life, limit=_limit(random.Random(f"limit {seed}"), 3 if is_heavy else 1))
    life = _with_chat(random.Random(f"chat {seed}"), life, leaning.mix)
    for _ in range(rng.choice(leaning.resumes)):
        life = replace(life, chapters=(*life.chapters, _resume(rng, leaning, life)))
    life = _with_interventions(random.Random(f"interventions {seed}"), life)
    life = _with_guard(random.Random(f"guard {seed}"), life)
    life = replace(life, has_notices=random.Random(f"notices {seed}").random() < 0.2)
    life = _with_what_ifs(random.Random(f"what if {seed}"), life)
    return _with_outage(rng, life) if rng.random() < 0.2 else life


def _with_interventions(rng, life):
    def mishaps_of(chapter):
        kinds = [kind for kind in (*INTERVENTIONS, "steer") if rng.random() < 0.25]
        drawn = [Mishap(kind, rng.randint(0, 4), round(rng.random(), 2)) for kind in kinds]
        return tuple(sorted([*chapter.mishaps, *drawn], key=lambda mishap: mishap.after))

    chapters = (one if one.has_rival else replace(one, mishaps=mishaps_of(one)) for one in life.chapters)
    return replace(life, chapters=tuple(chapters))


def _with_guard(rng, life):
    guarding = rng.choice([Guarding(), Guarding(blocks=0.35), Guarding(failures=0.3), *[None] * 7])
    return replace(life, temper=replace(life.temper, guarding=guarding))


def _with_what_ifs(rng, life):
    def node_or_none():
        return rng.choice([node.id for node in life.tree.walk()]) if rng.random() < 0.5 else None

    drawn = [WhatIf(node_or_none(), node_or_none(), rng.random() < 0.5) for _ in life.chapters]
    chapters = (
        replace(chapter, what_if=what_if) if rng.random() < 0.2 else chapter
        for chapter, what_if in zip(life.chapters, drawn, strict=True)
    )
    return replace(life, chapters=tuple(chapters))


def _with_chat(rng, life, mix):
    """Have some lives begin with a conversation, which cannot stand wherever other nodes can."""
    if rng.random() >= 0.15:
        return life
    agent = TreeDrawer(rng, replace(mix, heavy=0)).agent()
    chat = Node("chat0", "chat", {"agent": "agent0"}, children=(replace(agent, id="agent0", slot="peers"),))
    stages = tuple(replace(stage, slot="stages") for stage in (chat, life.tree))
    return replace(life, tree=Node("pipeline0", "pipeline", children=stages), messages=rng.randint(1, 4))


def _with_outage(rng, life):
    # A model that stays overloaded would keep each of its steps waiting for the fallback.
    if any("overloaded_from_turn" in node.traits for node in life.tree.walk()):
        return life
    temper = replace(life.temper, outage=(rng.randint(1, 5), round(rng.uniform(0.5, 4), 1)))
    return replace(life, temper=temper, settings=life.settings | {"outage_wait": 600})


def draw_budget(rng, size=1):
    """Draw a budget that a tree may well run out of. A larger `size` is for heavy prompts."""
    tokens = {"tokens": rng.randint(1500, 9000) * size}
    usd = {"usd": round(rng.uniform(0.005, 0.04) * size, 4)}
    asks = {"calls": rng.randint(2, 8), "usd": 0.05 * size, "on_exceeded": "ask"}
    return rng.choice(
        [tokens, tokens, usd] if size > 1 else [{"calls": rng.randint(1, 8)}, tokens, usd, asks]
    )


def _limit(rng, size):
    caps = {name: cap * 2 for name, cap in draw_budget(rng, size).items() if name != "on_exceeded"}
    places = {"at_once": rng.randint(1, 2)}
    return rng.choice([caps, places, caps | places]) if rng.random() < 0.3 else {}


def _mishaps(rng, leaning):
    drawn = [
        Mishap(rng.choice(MISHAPS), rng.randint(0, 6), round(rng.random(), 2), rng.random() < 0.3)
        for chance in (leaning.mishaps, leaning.mishaps / 4)
        if rng.random() < chance
    ]
    return tuple(sorted(drawn, key=lambda mishap: mishap.after))


def _resume(rng, leaning, life):
    nodes = list(life.tree_in(len(life.chapters) - 1).walk())
    chance = 0.6 if rng.random() < leaning.edits else 0
    edited = [node for node in nodes if node.kind in EDITS and rng.random() < chance]
    listers = [node.traits["lister"] for node in edited if "lister" in node.traits]
    has_rival = rng.random() < leaning.rivals
    return Chapter(
        scale=life.chapters[-1].scale * rng.choice([1, 2, 2]),
        edits=tuple(rng.choice(EDITS[node.kind])(rng, node) for node in edited),
        redo=listers[0] if listers else rng.choice(nodes).id if rng.random() < 0.25 else None,
        has_rival=has_rival,
        mishaps=() if has_rival or rng.random() < 0.5 else _mishaps(rng, leaning),
    )
