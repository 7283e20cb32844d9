// A run's heading, and what an operator can do to it.
import { post, useAction } from "../../api.js";
import { clock, shorten, shortId } from "../../format.js";
import * as ui from "../../ui.js";
import { titleOf } from "./step.js";

const { html, Field } = ui;

export const isOpenRun = ({ status }) => ["pending", "running", "waiting_human"].includes(status);

const Cancel = () => html`<p>Cancel this run? What it has finished is kept, and you can resume it.</p>`;

const Resume = ({ view: { state }, draft }) => html`
  <p>A new run does what failed or was not reached. Finished steps are not paid for again.</p>
  ${state.limit ? html`<p>It stopped at the limit “${state.limit}”, so it can go on only once that has room.</p>`
    : html`<p>To change the budget, fill in a cap. It covers this run and the new one together.</p>`}
  <${ui.BudgetFields} draft=${draft} usual=${state.budget} />`;

function Steer({ view: { outline }, draft }) {
  const open = outline.filter((step) => step.parent && !step.ended_at).map((step) => [step.path, titleOf(step)]);
  return html`<${Field} label="Your note" hint="Agents read it from their next turn on, under your name."><textarea rows="3" required ...${draft.bind("note")} /><//>
    <${Field} label="For"><${ui.Select} value=${draft.values.step} options=${[["", "Every agent"], ...open]} onChange=${(step) => draft.change({ step })} /><//>`;
}

function WhatIf({ view: { outline }, draft }) {
  const steps = outline.filter(({ kind }) => kind !== "conversation").map(({ path }) => [path, path]);
  return html`<p>A dry run goes on from this one. Its model calls are real and are paid for, but no tool acts and nobody is asked.</p>
    <${Field} label="The step to change">
      <${ui.Select} required value=${draft.values.changed} options=${[["", "Choose…"], ...steps]} onChange=${(changed) => draft.change({ changed })} />
    <//>
    <${Field} label="Its output (optional)" hint="Left blank, the step is done afresh."><textarea rows="3" ...${draft.bind("output")} /><//>`;
}

const FORMS = {
  cancel: { verb: "cancel", Fields: Cancel, label: "Yes, cancel", tone: "danger", body: () => undefined },
  resume: { verb: "resume", Fields: Resume, label: "Yes, resume", body: (values) => ({ budget: ui.budgetFrom(values) }) },
  steer: { verb: "steer", Fields: Steer, label: "Send the note", body: ({ note, step }) => ({ text: note, step: step || undefined }) },
  whatIf: {
    verb: "resume", Fields: WhatIf, label: "Start the dry run",
    body: ({ changed, output }) => ({ dry: true, ...(output?.trim() ? { outputs: { [changed]: output } } : { from_step: changed }) }),
  },
};

/** `draft` holds which form is open, as `mode`, and what it says. */
export function Head({ view, me, draft, onChange }) {
  const { state, run, task, started_by, temporal_url, resumes, outline } = view;
  const action = useAction();
  const isOpen = isOpenRun(state);
  const { mode } = draft.values;
  const form = (FORMS[mode]?.verb === "resume") !== isOpen && FORMS[mode];
  const send = (verb, body) => action.run(async () => {
    const answer = await post(`/runs/${state.run_id}/${verb}`, body);
    if (FORMS[verb]) draft.discard();
    if (verb === "resume") location.hash = `#/runs/${answer.run_id}`;
    onChange();
  });
  const opens = (name, label) => html`<button key=${name} onClick=${() => draft.change({ mode: name })}>${label}</button>`;
  const lead = html`<span class="row"><${ui.RunStatus} run=${state} /><${ui.Rehearsal} when=${state.rehearsal} />${run && html`<${ui.Purpose} run=${run} />`}
    <span>${[state.squad, shortId(state.run_id), run && clock(run.created_at), started_by && `by ${started_by}`].filter(Boolean).join(" · ")}</span>
    ${state.parent_run_id && html`<a href="#/runs/${state.parent_run_id}">${state.dry ? "The run that it starts from" : "Resumes an earlier run"}</a>`}</span>`;
  return html`<${ui.Heading} title=${shorten(task.trim().split("\n")[0], 90) || state.squad} lead=${lead}>
      ${temporal_url && html`<a class="button" href=${temporal_url} target="_blank" rel="noreferrer">Open in Temporal</a>`}
      ${ui.actsAs(me, "operator") && html`<div class="row actions">
        ${isOpen && run && html`${opens("steer", "Steer")}
          <button onClick=${() => send(state.paused ? "unpause" : "pause")}>${state.paused ? "Unpause" : "Pause"}</button>`}
        ${isOpen ? opens("cancel", "Cancel run") : run && !state.ok && opens("resume", "Resume")}
        ${!isOpen && outline.length > 0 && opens("whatIf", "What if")}
      </div>`}
    <//>
    ${resumes.length > 0 && html`<${ui.Notice}>This run was resumed. <a href="#/runs/${resumes.at(-1)}">Go to the latest run</a>.<//>`}
    ${form ? html`<div class="card"><${ui.Confirm} key=${mode} label=${form.label} tone=${form.tone} action=${action}
      onConfirm=${() => send(form.verb, form.body(draft.values))} onBack=${() => draft.change({ mode: null })}>
      <${form.Fields} view=${view} draft=${draft} />
    <//></div>` : html`<${ui.Failure} error=${action.error} />`}`;
}
