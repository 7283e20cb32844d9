// One approval: what is asked, and the ways to answer.
import { useEffect, useRef, useState } from "../vendor/preact.js";
import { api, parseJson, post, useAction } from "./api.js";
import { Changes, Exact, Value } from "./content.js";
import { ago, asText, between, clock, duration, money, number, shorten, words } from "./format.js";
import * as ui from "./ui.js";

const { html, Badge, Field, Notice } = ui;
const CONFIRM = { edit: "Approve with this edit", revise: "Send back", reject: "Confirm rejection", raise: "Add and continue" };

export const addressOf = (gate) => `/runs/${gate.run_id}/approvals/${gate.id}`;

export function Approval({ gate: given, me, inRun, onDecided }) {
  const [answered, setAnswered] = useState(null);
  const gate = answered && given.status === "pending" && answered.decisions.length >= given.decisions.length
    ? { ...given, ...answered, subject: given.subject }
    : given;
  const left = gate.deadline && -between(gate.deadline);
  const isPending = gate.status === "pending";
  const decided = (result) => {
    setAnswered(result);
    onDecided?.();
  };
  return html`<article class="card approval ${isPending && "pending"}" aria-label=${gate.prompt}>
    <header class="spread">
      <div>
        <h2>${gate.prompt}</h2>
        <p class="muted">
          ${!inRun && html`<a href="#/runs/${gate.run_id}">${gate.squad}: ${shorten(gate.task, 80)}</a> · `}
          Asked ${ago(gate.requested_at)}
        </p>
      </div>
      <div class="row">
        <${ui.Rehearsal} when=${gate.rehearsal && !inRun} />
        ${gate.escalated && html`<${Badge} tone="bad">Escalated<//>`}
        ${isPending && gate.required > 1 && html`<${Badge}>${gate.decisions.length} of ${gate.required} approvals<//>`}
        ${isPending && gate.deadline && html`<time datetime=${gate.deadline} title=${clock(gate.deadline)}>
          <${Badge} tone=${left < 3600 ? "bad" : "warn"}>${left > 0 ? `${duration(left)} left` : "Time is up"}<//>
        </time>`}
      </div>
    </header>
    ${isPending && gate.unverified && html`<${Notice} tone="warn">No reviewer accepted this draft before the rounds ran out.<//>`}
    ${isPending ? html`<${Subject} gate=${gate} /><${Decide} gate=${gate} me=${me} onDecided=${decided} />`
      : html`<${Outcome} gate=${gate} me=${me} />`}
  </article>`;
}

export function Outcome({ gate, me }) {
  const last = gate.decisions.at(-1);
  if (!last || !["approved", "revised", "rejected"].includes(gate.status)) {
    return html`<${Notice}>${words(gate.status)}: it can no longer be decided.<//>`;
  }
  const verb = { approved: last.edited ? "approved this with an edit" : "approved this", revised: "sent this back", rejected: "rejected this" };
  return html`<${Notice} tone=${ui.toneOf(gate.status)}>
    ${last.by === me.name ? "You" : `${last.by} decided first, and`} ${verb[gate.status]}${last.comment ? `: “${last.comment}”` : "."}
  <//>`;
}

function Subject({ gate }) {
  const [view, setView] = useState("rendered");
  const { subject, previous } = gate;
  if (gate.kind === "tool") {
    return html`<p class="muted"><code>${gate.tool}</code> will run with exactly these arguments.</p><${Exact} value=${subject} />`;
  }
  if (gate.kind === "budget") {
    const cell = (part) => (cap) => (cap === "usd" ? money : number)(subject[part][cap]);
    const columns = [["Cap", (cap) => ui.CAPS[cap]], ["Budget", cell("budget"), "number"], ["Spent", cell("spent"), "number"],
      ["Next call, at most", cell("next_call"), "number"]];
    return html`<${ui.Table} label="Budget" columns=${columns} rows=${Object.keys(subject.budget)} />`;
  }
  const options = { rendered: "Preview", exact: "Exact text", ...(previous && { changes: "What changed" }) };
  return html`
    ${previous && html`<p class="muted">Revised after ${previous.by} asked: “${previous.comment}”</p>`}
    <${ui.Choice} label="How to show it" value=${view} options=${options} onChange=${setView} />
    <div class="subject" tabindex="0" role="group" aria-label="What you are approving">
      ${view === "rendered" && html`<${Value} value=${subject} />`}
      ${view === "exact" && html`<${Exact} value=${subject} />`}
      ${view === "changes" && html`<${Changes} before=${previous.subject} after=${subject} />`}
    </div>`;
}

function editFrom(gate, text) {
  if (typeof gate.subject === "string") return text.replaceAll("\r\n", "\n");
  let edit;
  try {
    edit = parseJson(text);
  } catch (error) {
    throw new Error(`The edit is not valid JSON: ${error.message}`);
  }
  // The API reads null as no edit, and would approve the original.
  if (edit === null) throw new Error("An edit cannot be null. Reject it instead.");
  return edit;
}

function Decide({ gate, me, onDecided }) {
  const [mode, setMode] = useState(null);
  const action = useAction();
  const form = useRef();
  useEffect(() => form.current?.querySelector("textarea, input").focus(), [mode]);
  if (!ui.actsAs(me, "approver")) return html`<p class="muted">As a viewer, you can read this but not decide it.</p>`;
  if (gate.approvers.length && !gate.approvers.includes(me.name)) {
    return html`<p class="muted">This waits for ${gate.approvers.join(" or ")}.</p>`;
  }
  const send = (decision) => action.run(async () => {
    try {
      onDecided(await post(addressOf(gate), decision()));
      setMode(null);
    } catch (error) {
      const current = error.status === 409 && (await api(addressOf(gate)));
      if (!current || current.status === "pending") throw error;
      onDecided(current);
    }
  });
  const confirm = (data) => send(() => ({
    action: mode === "edit" || mode === "raise" ? "approve" : mode,
    comment: data.get("comment") || undefined,
    edit: mode === "edit" ? editFrom(gate, data.get("edit")) : undefined,
    budget: ui.budgetFrom(data),
  }));
  const hasApproved = gate.decisions.some((decision) => decision.by === me.name);
  const approve = () => (gate.kind === "budget" ? setMode("raise") : send(() => ({ action: "approve" })));
  const open = (name, label) => html`<button disabled=${action.busy} onClick=${() => setMode(name)}>${label}</button>`;
  return html`<${ui.Failure} error=${action.error} />
    ${mode ? html`<form class="stack" ref=${form} onSubmit=${ui.submitted(confirm)}>
      ${mode === "edit" && html`<${Field} label="Your version"><textarea name="edit" rows="10" defaultValue=${asText(gate.subject)} /><//>`}
      ${mode === "raise" && html`<p>How much should be added?</p><${ui.BudgetFields} names=${Object.keys(gate.subject.budget)} />`}
      <${Field} label=${mode === "revise" ? "What should change?" : "Comment (optional)"}>
        <textarea name="comment" rows="2" required=${mode === "revise"} />
      <//>
      <div class="row actions">
        <button class=${mode === "reject" ? "danger" : "primary"} disabled=${action.busy}>${action.busy ? "Sending…" : CONFIRM[mode]}</button>
        <button type="button" onClick=${() => setMode(null)}>Back</button>
      </div>
    </form>` : html`<div class="row actions">
      <button class="primary" disabled=${action.busy || hasApproved} onClick=${approve}>
        ${action.busy ? "Sending…" : hasApproved ? "You have approved" : gate.kind === "budget" ? "Add budget" : "Approve"}
      </button>
      ${gate.editable && open("edit", "Edit")}${gate.revisable && open("revise", "Revise")}${open("reject", "Reject")}
    </div>`}`;
}
