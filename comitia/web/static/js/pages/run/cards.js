// What a run has spent and delivered, what it was given, who decided what, and how it was judged.
import { useApi } from "../../api.js";
import { between, clock, count, duration, money, number, percent, shortId, size, tokens, words } from "../../format.js";
import { deed } from "../../gates/card.js";
import * as ui from "../../ui.js";
import { Plain, Sources, Value } from "../../values/content.js";
import { hasItems } from "./items.js";

const { html, Card, Notice } = ui;

export function Spending({ view: { state: { usage, reserved, budget, parent_run_id, dry }, run, estimated_usd } }) {
  const remarks = [
    parent_run_id && !dry && "With the runs that it resumes",
    estimated_usd > 0 && `${money(estimated_usd)} is the most that calls which were cut off can have cost`,
    reserved.usd > 0 && `${money(reserved.usd)} more is set aside for calls in flight`,
  ];
  const stat = (label, used, cap, format, notes = []) => html`<${ui.Stat} label=${label} value=${format(used)}>
    ${cap == null ? "No cap" : html`of ${format(cap)}<progress aria-label="${label} against the budget" max=${cap || 1} value=${used ?? 0} />`}
    ${notes.filter(Boolean).map((note) => html`<span class="remark">${note}</span>`)}
  <//>`;
  return html`<div class="stats">
    ${stat("Cost", usage.usd, budget.usd, money, remarks)}${stat("Model calls", usage.calls, budget.calls, number)}
    ${stat("Tokens", tokens(usage), budget.tokens, number)}
    <${ui.Stat} label="Time" value=${run ? duration(between(run.created_at, run.ended_at)) : "–"}>${run?.ended_at ? "Start to end" : "So far"}<//>
  </div>`;
}

function shortfall({ stop_reason, limit }, outline, hasOutput) {
  const list = outline.findLast((step) => step.kind === "each" && step.stop_reason === "partial");
  if (stop_reason === "partial" && list) {
    return `All ${count(list.details.total, "item")} were tried, and ${number(list.details.not_ok)} did not succeed.`;
  }
  if (stop_reason === "partial") return "Part of the work did not succeed. The steps below say which.";
  if (stop_reason === "blocked") return "A guard stopped the run. This is its reply.";
  const why = limit ? `it reached the limit “${limit}”` : ui.stopWords(stop_reason).toLowerCase();
  return `The run stopped early (${why})${hasOutput ? ". This is the last work that it finished." : ", with no output."}`;
}

export function Deliverable({ view: { state, result, files, outline } }) {
  const link = (path, label) => html`<a class="button" download href="/api/runs/${state.run_id}/${path}">${label}</a>`;
  const hasOutput = result && result.output !== null;
  // What a list gives is in its table of items.
  const isList = outline.some(hasItems) && Array.isArray(result?.output) && result.output.every((row) => row?.ok !== undefined && "item" in row);
  return (result || files.length > 0) && html`<${Card} title="Deliverable" aside=${html`<div class="row">
      ${files.map((file) => link(`files/${encodeURIComponent(file.name)}`, `${file.name} (${size(file.bytes)})`))}
      ${hasOutput && link("output", "Download output")}
    </div>`}>
    ${result && !result.ok && html`<${Notice} tone="warn">${shortfall(result, outline, hasOutput)}<//>`}
    ${result?.unverified && html`<${Notice} tone="warn">No reviewer accepted this draft.<//>`}
    ${hasOutput && !isList && html`<div class="subject" tabindex="0" role="group" aria-label="Output"><${Value} value=${result.output} /></div>`}
    <${Sources} sources=${result?.sources} />
  <//>`;
}

export const Briefing = ({ view: { task, input, attachments, run } }) => html`<${Card} title="Briefing">
  <${Plain} text=${task} />
  ${attachments.length > 0 && html`<p class="muted">Attached: ${attachments.map((file) => file.name).join(", ")}</p>`}
  ${input !== null && html`<details><summary>Input</summary><${Value} value=${input} isData /></details>`}
  ${Object.keys(run.context).length > 0 && html`<details><summary>Context</summary><${Value} value=${run.context} isData /></details>`}
  <p class="muted">Run <code>${run.run_id}</code></p>
<//>`;

export function Decisions({ view: { approvals, state: { notes } } }) {
  const decisions = approvals.flatMap((gate) => gate.decisions.map((decision) =>
    ({ ...decision, said: deed(decision, gate), about: gate.prompt, answer: decision.action === "answer" ? gate.answer : undefined })));
  const steers = notes.map((note) => ({ ...note, said: `steered: “${note.text}”`, about: note.step ? `To ${note.step}` : "To every agent" }));
  const all = [...decisions, ...steers].sort((first, second) => between(second.at, first.at));
  return html`<${Card} title="Decisions">${all.length ? html`<ol class="list">${all.map((each) => html`<li>
      <p class="text"><strong>${each.by}</strong> ${each.said}</p>
      <${Value} value=${each.answer} isData />
      <p class="muted">${each.about} · ${clock(each.at)}</p>
    </li>`)}</ol>` : html`<p class="muted">Nobody has decided anything in this run.</p>`}<//>`;
}

const SCORE_COLUMNS = [
  ["Measure", (score) => words(score.name)],
  ["Score", (score) => percent(score.value), "number"],
  ["Reason", (score) => score.reason, "wide"],
];

export const Scores = ({ id }) => html`<${Card} title="Scores"><${ui.Loaded} from=${useApi(`/runs/${id}/scores`, { seconds: 10 })}>${(all) => {
  const [latest] = all;
  if (!latest) return html`<p class="muted">This run has not been judged. <code>comitia eval ${shortId(id)}</code> does that.</p>`;
  if (latest.error) return html`<${Notice} tone="warn">The judge gave no score: ${latest.error}<//>`;
  return html`<p><strong>${percent(latest.overall)}</strong> overall by the rubric “${latest.rubric}”, in the latest of ${count(all.length, "evaluation")}.</p>
    <${ui.Table} label="Scores" columns=${SCORE_COLUMNS} rows=${latest.scores} />`;
}}<//><//>`;
