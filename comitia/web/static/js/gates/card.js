// One approval or question: what is asked, who has decided, and what came of it.
import { useRef, useState } from "../../vendor/preact.js";
import { useApi } from "../api.js";
import { useDraft } from "../drafts.js";
import { ago, amounts, between, clock, count, duration, listed, money, number, shorten, words } from "../format.js";
import * as ui from "../ui.js";
import { Changes, Exact, Value } from "../values/content.js";
import { addressOf, Decide, mayDecide } from "./decide.js";

const { html, Badge, Notice } = ui;
const BY_TIMEOUT = "timeout";

/** Returns every gate that has been among `pending` since the page opened. A card stays, to say how it ended. */
export function useKeptGates(pending) {
  const kept = useRef(new Map()).current;
  for (const gate of pending) kept.set(addressOf(gate), gate);
  const current = new Set(pending.map(addressOf));
  return [...kept].map(([key, gate]) => ({ key, gate, isListed: current.has(key) }));
}

/** A gate that is not `isListed` looks itself up. One that `keepsRoom` still shows its subject once it is decided. */
export function GateCard({ gate: given, isListed = true, keepsRoom = true, me, inRun, onDecided }) {
  const [sent, setSent] = useState({});
  const [isOver, setOver] = useState(false);
  const found = useApi(isListed ? null : addressOf(given), { seconds: isOver ? undefined : 3 }).data ?? given;
  const isBehind = sent.gate && found.status === "pending" && sent.gate.decisions.length >= found.decisions.length;
  const gate = isBehind ? { ...found, ...sent.gate, subject: found.subject } : found;
  if (found.status !== "pending" && !isOver) setOver(true);
  const isPending = gate.status === "pending";
  const card = useRef();
  const showsSubject = useRef(true);
  if (isPending) showsSubject.current = keepsRoom;
  const decided = (result, wasLate) => {
    setSent({ gate: result, wasLate });
    card.current?.focus({ preventScroll: true });
    onDecided?.();
  };
  return html`<article class="card approval ${gate.status}" aria-label=${isPending ? gate.prompt : words(gate.status)} tabindex="-1" ref=${card}>
    <header class="spread">
      <div>
        <h2 class="text">${gate.prompt}</h2>
        <p class="muted">
          ${!inRun && html`<a href="#/runs/${gate.run_id}">${gate.squad}: ${shorten(gate.task, 80)}</a> · `}
          Asked ${ago(gate.requested_at)}
        </p>
      </div>
      <div class="row">
        <${ui.Rehearsal} when=${gate.rehearsal && !inRun} />
        ${gate.escalated && html`<${Badge} tone="bad">Escalated<//>`}
        ${gate.required > 1 && html`<${Badge}>${approversOf(gate).length} of ${gate.required} approvals<//>`}
        ${!isPending ? html`<${ui.Status} status=${gate.status} />` : gate.deadline && html`<${Deadline} gate=${gate} />`}
      </div>
    </header>
    ${gate.unverified && html`<${Notice} tone="warn">No reviewer accepted this draft before the rounds ran out.<//>`}
    ${(isPending || showsSubject.current) && html`<${Subject} gate=${gate} />`}
    ${isPending ? html`<${Progress} gate=${gate} me=${me} /><${Decide} gate=${gate} me=${me} onDecided=${decided} />`
      : html`<${Outcome} gate=${gate} me=${me} /><${Unsent} gate=${gate} />`}
    ${sent.wasLate && html`<${Notice} tone="bad">This was already settled, so what you sent changed nothing.<//>`}
  </article>`;
}

const approversOf = (gate) => gate.decisions.filter(({ action }) => action === "approve").map(({ by }) => by);
const names = (people, me) => listed([...people.filter((name) => name !== me.name), ...(people.includes(me.name) ? ["you"] : [])]).replace(/^you$/, "You");

function Deadline({ gate: { deadline, on_timeout } }) {
  const left = -between(deadline);
  const text = { approve: `Approves itself in ${duration(left)}`, expire: `Expires in ${duration(left)}` }[on_timeout] ?? `${duration(left)} left`;
  return html`<time datetime=${deadline} title=${clock(deadline)}>
    <${Badge} tone=${left < 3600 || on_timeout === "approve" ? "bad" : "warn"}>${left > 0 ? text : "Time is up"}<//>
  </time>`;
}

function Progress({ gate, me }) {
  const soFar = approversOf(gate);
  const others = gate.approvers.filter((name) => !soFar.includes(name)).map((name) => (name === me.name ? "you" : name));
  const needed = gate.required - soFar.length;
  const from = others.length > 0 && `, from ${listed(others, others.length > needed ? "disjunction" : "conjunction")}`;
  return html`
    ${gate.on_timeout === "approve" && html`<${Notice} tone="warn">If nobody decides by ${clock(gate.deadline)}, this is approved and goes ahead.<//>`}
    ${gate.required > 1 && html`<${Notice}>
      ${soFar.length > 0 && `${names(soFar, me)} approved. `}It needs ${count(needed, soFar.length ? "more approval" : "approval")}${from}.
    <//>`}`;
}

/** Says what one decision did, as in `approved this with an edit`. */
export function deed({ action, edited, budget, comment }, gate) {
  if (action === "answer") return "answered:";
  const verbs = { approve: "approved this", revise: "sent this back", reject: gate.kind === "question" ? "declined to answer" : "rejected this" };
  return `${budget ? `added ${amounts(budget)}` : verbs[action]}${edited ? " with an edit" : ""}${comment ? `: “${comment}”` : "."}`;
}

const UNDECIDED = {
  expired: "Nobody decided in time, so this expired.",
  withdrawn: "The run no longer waits for this.",
  skipped: "Nobody was asked, because of the kind of run that this is.",
};

function Outcome({ gate, me }) {
  const last = gate.decisions.at(-1);
  if (UNDECIDED[gate.status]) return html`<${Notice}>${UNDECIDED[gate.status]}<//>`;
  if (last.by === BY_TIMEOUT) return html`<${Notice} tone="warn">Nobody decided in time, so this approved itself.<//>`;
  const people = gate.status === "approved" ? approversOf(gate) : [last.by];
  const wasRace = gate.required === 1 && last.by !== me.name && mayDecide(gate, me);
  return html`<${Notice} tone=${ui.toneOf(gate.status)}>
    ${names(people, me)}${wasRace && " decided first, and"} ${deed(last, gate)}
    ${gate.status === "answered" && html`<div><${Value} value=${gate.answer} isData /></div>`}
  <//>`;
}

/** What this person had written when somebody else decided. */
function Unsent({ gate }) {
  const { mode: _, ...values } = useDraft(addressOf(gate)).values;
  const texts = Object.values(values).filter((value) => value && typeof value === "string");
  return texts.length > 0 && html`<details><summary>What you had written</summary>${texts.map((text) => html`<${Exact} value=${text} />`)}</details>`;
}

function Subject({ gate }) {
  const [view, setView] = useState("rendered");
  const { previous } = gate;
  const subject = gate.status === "approved" ? (gate.edit ?? gate.subject) : gate.subject;
  if (gate.kind === "question" && subject === null) return null;
  if (gate.kind === "budget") {
    const cell = (part) => (cap) => (cap === "usd" ? money : number)(subject[part][cap]);
    const columns = [["Cap", (cap) => ui.CAPS[cap]], ["Budget", cell("budget"), "number"], ["Spent", cell("spent"), "number"],
      ["Next call, at most", cell("next_call"), "number"]];
    return html`<${ui.Table} label="Budget" columns=${columns} rows=${Object.keys(subject.budget)} />`;
  }
  const options = { rendered: "Preview", exact: "Exact text", ...(previous && { changes: "What changed" }) };
  return html`
    ${gate.tool && html`<p class="muted">These are the exact arguments for <code>${gate.tool}</code>.</p>`}
    ${previous && html`<p class="muted">Revised after ${previous.by} asked: “${previous.comment}”</p>`}
    <${ui.Choice} label="How to show it" value=${view} options=${options} onChange=${setView} />
    <div class="subject whole" role="group" aria-label=${gate.kind === "question" ? "What it is about" : "What you are approving"}>
      ${view === "rendered" && html`<${Value} value=${subject} isData=${Boolean(gate.tool)} />`}
      ${view === "exact" && html`<${Exact} value=${subject} />`}
      ${view === "changes" && html`<${Changes} before=${previous.subject} after=${subject} />`}
    </div>`;
}
