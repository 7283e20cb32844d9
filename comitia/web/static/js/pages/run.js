import { useEffect, useState } from "../../vendor/preact.js";
import { post, useAction, useApi } from "../api.js";
import { Approval } from "../approval.js";
import { Markdown, Sources, Value } from "../content.js";
import { between, clock, count, duration, money, number, percent, shorten, size, tokens, words } from "../format.js";
import * as ui from "../ui.js";
import { Chat } from "./run-chat.js";
import { Flow } from "./run-flow.js";

const { html, Card, Notice } = ui;
const OPEN = ["pending", "running", "waiting_human"];

/** Follows a run's events: `version` grows with each change, and `texts` holds the replies being written. */
function useEvents(id, isOpen) {
  const [version, setVersion] = useState(0);
  const [texts, setTexts] = useState({});
  useEffect(() => {
    if (!isOpen) return undefined;
    const source = new EventSource(`/api/runs/${id}/events`);
    let timer;
    const changed = () => {
      timer ??= setTimeout(() => {
        timer = null;
        setVersion((last) => last + 1);
      }, 200);
    };
    const on = (kind, handle) => source.addEventListener(kind, (event) => handle(event.data && JSON.parse(event.data)));
    for (const kind of ["status", "step", "approval", "call", "refusal", "end", "open", "error"]) on(kind, changed);
    on("open", () => setTexts({}));
    on("end", () => source.close());
    on("text", (piece) => setTexts((all) => ({ ...all, [piece.stream]: { ...piece, text: (all[piece.stream]?.text ?? "") + piece.text } })));
    on("text_end", ({ stream }) => setTexts(({ [stream]: _, ...rest }) => rest));
    return () => {
      source.close();
      setTexts({});
    };
  }, [id, isOpen]);
  return { version, texts: Object.values(texts) };
}

export function RunPage({ me, id, onDecided }) {
  const [isOpen, setOpen] = useState(false);
  const { version, texts } = useEvents(id, isOpen);
  // The timer covers a proxy that cuts the stream for good.
  const loaded = useApi(`/runs/${id}`, { version, seconds: isOpen ? 10 : undefined });
  const status = loaded.data?.state.status;
  useEffect(() => setOpen(OPEN.includes(status)), [status]);
  const decided = () => {
    loaded.reload();
    onDecided();
  };
  return html`<${ui.Loaded} from=${loaded}>${(view) => {
    const { state } = view;
    return html`
      <${Head} view=${view} me=${me} onChange=${loaded.reload} />
      ${state.rehearsal && html`<${Notice}>This is a rehearsal. Its replies are placeholders, no tool runs, and it costs nothing.<//>`}
      ${status === "pending" && html`<${Notice} tone="warn">No worker has picked this run up yet. It will begin when one does.<//>`}
      ${state.waiting_for.map(({ model, reason, until }) => html`<${Notice} tone="warn">Waiting for ${model}${until && `, until ${clock(until)} at most`}. The run goes on when it is back. ${reason}<//>`)}
      ${state.error && html`<${ui.Failure} error=${state.error} />`}
      ${state.refused.slice(-3).map((refusal) => html`<${Notice} tone="warn">A signal (${refusal.signal}) was refused: ${refusal.reason}<//>`)}
      <${Spending} view=${view} />
      ${view.approvals.filter((gate) => gate.status === "pending").map((gate) =>
        html`<${Approval} key=${gate.id} gate=${gate} me=${me} inRun onDecided=${decided} />`)}
      ${view.run && html`<${Deliverable} view=${view} />`}
      ${state.steps.some((step) => step.kind === "conversation") && html`<${Chat} view=${view} me=${me} version=${version} texts=${texts} />`}
      ${state.steps.length > 0 && html`<${Flow} view=${view} version=${version} texts=${texts} />`}
      ${view.run && html`<div class="columns even"><${Briefing} view=${view} /><${Decisions} view=${view} /></div>`}
      ${view.result && html`<${Scores} id=${state.run_id} />`}`;
  }}<//>`;
}

function Head({ view: { state, run, task, started_by, temporal_url }, me, onChange }) {
  const [mode, setMode] = useState(null);
  const action = useAction();
  const isOpen = OPEN.includes(state.status);
  const confirm = (data) => action.run(async () => {
    const started = await post(`/runs/${state.run_id}/${mode}`, mode === "resume" ? { budget: ui.budgetFrom(data) } : undefined);
    if (started) location.hash = `#/runs/${started.run_id}`;
    setMode(null);
    onChange();
  });
  const lead = html`<span class="row"><${ui.RunStatus} run=${state} /><${ui.Rehearsal} when=${state.rehearsal} />
    <span>${state.squad}${run && ` · ${clock(run.created_at)}`}${started_by && ` · by ${started_by}`}</span>
    ${state.parent_run_id && html`<a href="#/runs/${state.parent_run_id}">Resumes an earlier run</a>`}</span>`;
  return html`<${ui.Heading} title=${shorten(task.trim().split("\n")[0], 90) || state.squad} lead=${lead}>
      ${temporal_url && html`<a class="button" href=${temporal_url} target="_blank" rel="noreferrer">Open in Temporal</a>`}
      ${ui.actsAs(me, "operator") && isOpen && html`<button onClick=${() => setMode("cancel")}>Cancel run</button>`}
      ${ui.actsAs(me, "operator") && run && !isOpen && !state.ok && html`<button onClick=${() => setMode("resume")}>Resume</button>`}
    <//>
    ${mode && html`<form class="card" onSubmit=${ui.submitted(confirm)}>
      ${mode === "cancel" ? html`<p>Cancel this run? What it has finished is kept, and you can resume it.</p>`
        : html`<p>Finished steps are not paid for again. The budget covers this run and the new one together.</p>
          <${ui.BudgetFields} usual=${state.budget} />`}
      <${ui.Failure} error=${action.error} />
      <div class="row actions">
        <button class=${mode === "cancel" ? "danger" : "primary"} disabled=${action.busy}>Yes, ${mode}</button>
        <button type="button" onClick=${() => setMode(null)}>Back</button>
      </div>
    </form>`}`;
}

function Spending({ view: { state: { usage, budget }, run } }) {
  const stat = (label, used, cap, format) => html`<${ui.Stat} label=${label} value=${format(used)}>
    ${cap == null ? "No cap" : html`of ${format(cap)}<progress aria-label="${label} against the budget" max=${cap || 1} value=${used ?? 0} />`}
  <//>`;
  return html`<div class="stats">
    ${stat("Cost", usage.usd, budget.usd, money)}${stat("Model calls", usage.calls, budget.calls, number)}
    ${stat("Tokens", tokens(usage), budget.tokens, number)}
    <${ui.Stat} label="Time" value=${run ? duration(between(run.created_at, run.ended_at)) : "–"}>${run?.ended_at ? "Start to end" : "So far"}<//>
  </div>`;
}

function Deliverable({ view: { state, result, files } }) {
  const link = (path, label) => html`<a class="button" download href="/api/runs/${state.run_id}/${path}">${label}</a>`;
  const hasOutput = result && result.output !== null;
  return (result || files.length > 0) && html`<${Card} title="Deliverable" aside=${html`<div class="row">
      ${files.map((file) => link(`files/${encodeURIComponent(file.name)}`, `${file.name} (${size(file.bytes)})`))}
      ${hasOutput && link("output", "Download output")}
    </div>`}>
    ${result && !result.ok && html`<${Notice} tone="warn">The run stopped early (${words(result.stop_reason).toLowerCase()})${hasOutput ? ". This is the last work that it finished." : ", with no output."}<//>`}
    ${result?.unverified && html`<${Notice} tone="warn">No reviewer accepted this draft.<//>`}
    ${hasOutput && html`<div class="subject" tabindex="0" role="group" aria-label="Output"><${Value} value=${result.output} /></div>`}
    <${Sources} sources=${result?.sources} />
  <//>`;
}

const Briefing = ({ view: { task, input, attachments, run } }) => html`<${Card} title="Briefing">
  <${Markdown} text=${task} />
  ${attachments.length > 0 && html`<p class="muted">Attached: ${attachments.map((file) => file.name).join(", ")}</p>`}
  ${input !== null && html`<details><summary>Input</summary><${Value} value=${input} /></details>`}
  ${Object.keys(run.context).length > 0 && html`<details><summary>Context</summary><${Value} value=${run.context} /></details>`}
  <p class="muted">Run <code>${run.run_id}</code></p>
<//>`;

function Decisions({ view: { approvals } }) {
  const decisions = approvals.flatMap((gate) => gate.decisions.map((decision) => ({ ...decision, prompt: gate.prompt })));
  const verbs = { approve: "approved", revise: "sent back", reject: "rejected" };
  return html`<${Card} title="Decisions">${decisions.length ? html`<ol class="list">${decisions.map((each) => html`<li>
      <p><strong>${each.by}</strong> ${verbs[each.action]}${each.edited && " with an edit"}${each.comment && `: “${each.comment}”`}</p>
      <p class="muted">${each.prompt} · ${clock(each.at)}</p>
    </li>`)}</ol>` : html`<p class="muted">Nobody has decided anything in this run.</p>`}<//>`;
}

const SCORE_COLUMNS = [
  ["Measure", (score) => words(score.name)],
  ["Score", (score) => percent(score.value), "number"],
  ["Reason", (score) => score.reason, "wide"],
];

const Scores = ({ id }) => html`<${Card} title="Scores"><${ui.Loaded} from=${useApi(`/runs/${id}/scores`, { seconds: 10 })}>${(all) => {
  const [latest] = all;
  if (!latest) return html`<p class="muted">This run has not been judged. <code>comitia eval ${id.slice(0, 8)}</code> does that.</p>`;
  if (latest.error) return html`<${Notice} tone="warn">The judge gave no score: ${latest.error}<//>`;
  return html`<p><strong>${percent(latest.overall)}</strong> overall by the rubric “${latest.rubric}”, in the latest of ${count(all.length, "evaluation")}.</p>
    <${ui.Table} label="Scores" columns=${SCORE_COLUMNS} rows=${latest.scores} />`;
}}<//><//>`;
