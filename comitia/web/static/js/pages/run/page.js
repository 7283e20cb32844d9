import { useEffect, useState } from "../../../vendor/preact.js";
import { useApi } from "../../api.js";
import { useDraft } from "../../drafts.js";
import { clock } from "../../format.js";
import { GateCard, useKeptGates } from "../../gates/card.js";
import { actsAs, Failure, html, Loaded, Notice } from "../../ui.js";
import { Briefing, Decisions, Deliverable, Scores, Spending } from "./cards.js";
import { Chat } from "./chat.js";
import { Head, isOpenRun } from "./controls.js";
import { Flow } from "./flow.js";
import { useFollowing } from "./following.js";
import { hasItems, Items } from "./items.js";
import { Waits } from "./waits.js";

const MOST_LISTS = 5;
const MOST_GATES = 20;

export function RunPage({ me, id, onDecided }) {
  const [openId, setOpenId] = useState(null);
  const { version, look, texts } = useFollowing(openId);
  const loaded = useApi(`/runs/${id}`, { version });
  const state = loaded.data?.state;
  useEffect(() => setOpenId(state && isOpenRun(state) ? state.run_id : null), [state?.status]);
  const changed = () => {
    look();
    onDecided();
  };
  return html`<${Loaded} from=${loaded}>${(view) => html`<${Run} view=${view} me=${me} version=${version} texts=${texts} onChange=${changed} />`}<//>`;
}

function Run({ view, me, version, texts, onChange }) {
  const { state, outline } = view;
  const controls = useDraft(`/runs/${state.run_id}`);
  const [chosen, choose] = useState(null);
  const showStep = (path) => {
    choose(path);
    document.querySelector(".flow > :last-child").focus();
  };
  const retry = actsAs(me, "operator") && !isOpenRun(state) && (() => controls.change({ mode: "resume" }));
  const mayChat = outline.some(({ kind }) => kind === "chat" || kind === "swarm");
  const conversation = useApi(mayChat && `/runs/${state.run_id}/conversation`, { version }).data;
  const chat = conversation?.is_chat && html`<${Chat} view=${view} latest=${conversation} me=${me} texts=${texts} onChange=${onChange} />`;
  return html`
    <${Head} view=${view} me=${me} draft=${controls} onChange=${onChange} />
    <${Standing} view=${view} />
    <${Spending} view=${view} />
    ${conversation?.is_open && chat}
    <${Gates} approvals=${view.approvals} me=${me} onDecided=${onChange} />
    <${Waits} state=${state} me=${me} onChange=${onChange} />
    ${view.run && html`<${Deliverable} view=${view} />`}
    ${!conversation?.is_open && chat}
    ${outline.filter(hasItems).slice(-MOST_LISTS).map((step) =>
      html`<${Items} key=${step.path} runId=${state.run_id} step=${step} version=${version} onSelect=${showStep} onRetry=${retry} />`)}
    ${outline.length > 0 && html`<${Flow} view=${view} chosen=${chosen} onSelect=${choose} version=${version} texts=${texts} />`}
    ${view.run && html`<div class="columns even"><${Briefing} view=${view} /><${Decisions} view=${view} /></div>`}
    ${view.result && html`<${Scores} id=${state.run_id} />`}`;
}

function Gates({ approvals, ...rest }) {
  const pending = approvals.filter((gate) => gate.status === "pending");
  const kept = useKeptGates(pending.slice(0, MOST_GATES));
  const latest = new Map(approvals.map((gate) => [gate.id, gate]));
  return html`${kept.map(({ key, gate }, index) =>
      html`<${GateCard} key=${key} gate=${latest.get(gate.id) ?? gate} keepsRoom=${index < kept.length - 1} inRun ...${rest} />`)}
    ${pending.length > MOST_GATES && html`<p class="muted">${pending.length - MOST_GATES} more wait, and appear here as these are settled.</p>`}`;
}

/** Says why the run is not simply working, if it is not. */
function Standing({ view: { state } }) {
  const limits = new Set(state.steps.filter((step) => !step.ended_at).map((step) => step.details.waiting_for_limit).filter(Boolean));
  const warn = (text) => html`<${Notice} tone="warn">${text}<//>`;
  return html`
    ${state.rehearsal && html`<${Notice}>This is a rehearsal. Its replies are placeholders, no tool runs, and it costs nothing.<//>`}
    ${state.dry && html`<${Notice}>This is a dry run. Its model calls are real, and no tool acts.<//>`}
    ${state.status === "pending" && warn("No worker has picked this run up yet. It will begin when one does.")}
    ${state.paused && isOpenRun(state) && warn(`${state.paused_by} paused this run. Calls in flight finish, and nothing new starts until it is unpaused.`)}
    ${state.waiting_for.map(({ model, reason, until }) => warn(`Waiting for ${model}${until ? `, until ${clock(until)} at most` : ""}. The run goes on when it is back. ${reason}`))}
    ${[...limits].map((name) => warn(`Waiting for room under the limit “${name}”.`))}
    <${Failure} error=${state.error} />
    ${state.refused.slice(-3).map((refusal) => warn(`A signal (${refusal.signal}) was refused: ${refusal.reason}`))}`;
}
