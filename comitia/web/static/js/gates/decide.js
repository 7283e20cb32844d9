// The ways to settle a pending approval or question.
import { api, post, useAction, useApi } from "../api.js";
import { useDraft } from "../drafts.js";
import { asText, listed } from "../format.js";
import * as ui from "../ui.js";
import { Form } from "../values/form.js";
import { JSON_TEXT, schemaLike, valueFrom } from "../values/schema.js";

const { html, Field } = ui;
const MODES = {
  comment: { action: "approve", label: "Approve with this comment", asks: "Comment" },
  edit: { action: "approve", label: "Approve with this edit" },
  raise: { action: "approve", label: "Add and continue" },
  revise: { action: "revise", label: "Send back", asks: "What should change?" },
  reject: { action: "reject", label: "Confirm rejection", tone: "danger" },
  decline: { action: "reject", label: "Decline to answer", tone: "danger" },
};

export const addressOf = (gate) => `/runs/${gate.run_id}/approvals/${gate.id}`;
export const mayDecide = (gate, me) => ui.actsAs(me, "approver") && (!gate.approvers.length || gate.approvers.includes(me.name));

export function Decide({ gate, me, onDecided }) {
  const draft = useDraft(addressOf(gate));
  const action = useAction();
  const { mode } = draft.values;
  const declared = useApi(mode === "edit" && typeof gate.subject !== "string" ? `${addressOf(gate)}/schema` : null);
  if (!ui.actsAs(me, "approver")) return html`<p class="muted">As a viewer, you can read this but not decide it.</p>`;
  if (!mayDecide(gate, me)) return gate.required === 1 && html`<p class="muted">This waits for ${listed(gate.approvers, "disjunction")}.</p>`;

  const send = (body, below = "") => action.run(async () => {
    try {
      const decided = await post(addressOf(gate) + below, body());
      draft.discard();
      onDecided(decided, false);
    } catch (error) {
      const current = error.status === 409 && (await api(addressOf(gate)));
      if (!current || current.status === "pending") throw error;
      onDecided(current, current.decisions.at(-1)?.by !== me.name);
    }
  });
  const open = (name, label, kind) => html`<button type="button" class=${kind} disabled=${action.busy} onClick=${() => {
    action.reset();
    draft.change({ mode: name });
  }}>${label}</button>`;
  const back = () => draft.change({ mode: null });

  if (mode) {
    if (mode === "edit" && typeof gate.subject !== "string" && !declared.data) return html`<${ui.Loaded} from=${declared} />`;
    const { asks, label, tone } = MODES[mode];
    const schema = Object.keys(declared.data ?? {}).length ? declared.data : schemaLike(gate.subject);
    const confirm = () => send(() => ({
      action: MODES[mode].action,
      comment: draft.values[`${mode} comment`] || undefined,
      edit: mode === "edit" ? editFrom(gate, schema, draft.values) : undefined,
      budget: mode === "raise" ? ui.budgetFrom(draft.values) : undefined,
    }));
    return html`<${ui.Confirm} key=${mode} label=${label} tone=${tone} action=${action} onConfirm=${confirm} onBack=${back}>
      ${mode === "edit" && html`<${Editor} subject=${gate.subject} schema=${schema} draft=${draft} />`}
      ${mode === "raise" && html`<p>How much should be added?</p><${ui.BudgetFields} draft=${draft} names=${Object.keys(gate.subject.budget)} />`}
      <${Field} label=${asks ?? "Comment (optional)"}><textarea rows="2" required=${Boolean(asks)} ...${draft.bind(`${mode} comment`)} /><//>
    <//>`;
  }
  if (gate.kind === "question") {
    return html`<${Answer} gate=${gate} draft=${draft} action=${action} onAnswer=${(answer) => send(() => ({ answer: answer() }), "/answer")}>
      ${open("decline", "Decline")}
    <//>`;
  }
  const hasApproved = gate.decisions.some((decision) => decision.by === me.name);
  return html`<${ui.Failure} error=${action.error} />
    ${"edit" in draft.values && html`<p class="muted">Your edit is kept under Edit. Approve takes the version above, without it.</p>`}
    <div class="row actions">
      ${gate.kind === "budget" ? open("raise", "Add budget", "primary")
        : html`<button class="primary" disabled=${action.busy || hasApproved} onClick=${() => send(() => ({ action: "approve" }))}>
          ${action.busy ? "Sending…" : hasApproved ? "You have approved" : "Approve"}
        </button>`}
      ${gate.editable && gate.required === 1 && open("edit", "Edit")}${gate.revisable && open("revise", "Revise")}
      ${open("reject", "Reject")}${gate.kind !== "budget" && !hasApproved && open("comment", "Comment")}
    </div>`;
}

const editIn = (values, subject) => ("edit" in values ? values.edit : subject);

function editFrom({ subject }, schema, values) {
  const edit = typeof subject === "string" ? editIn(values, subject) : valueFrom(schema, editIn(values, subject), "Your version", subject);
  // The API reads null as no edit, and would approve the original.
  if (edit === null || (typeof edit === "string" && !edit.trim())) throw new Error("Your version is empty. Write one, or go back and reject this.");
  return edit;
}

function Editor({ subject, schema, draft }) {
  const switching = useAction();
  const edit = editIn(draft.values, subject);
  const change = (to) => draft.change({ edit: to });
  const isJson = edit?.[JSON_TEXT] !== undefined;
  const toggle = () => switching.run(async () => {
    const value = valueFrom(schema, edit, "Your version", subject);
    change(isJson ? value : { [JSON_TEXT]: JSON.stringify(value, null, 2) });
  });
  return html`${typeof subject === "string"
      ? html`<${Field} label="Your version"><textarea class="long" rows="10" value=${edit} onInput=${(event) => change(event.target.value)} /><//>`
      : html`<${Form} schema=${schema} label="Your version" value=${edit} onChange=${(to) => change(to ?? null)} />`}
    <${ui.Failure} error=${switching.error} />
    <div class="row small">
      ${typeof subject !== "string" && html`<button type="button" onClick=${toggle}>Edit as ${isJson ? "a form" : "JSON"}</button>`}
      ${asText(edit) !== asText(subject) && html`<button type="button" onClick=${() => change(subject)}>Undo my changes</button>`}
    </div>`;
}

function Answer({ gate: { id, choices, answer_schema }, draft, action, onAnswer, children }) {
  const schema = choices.length ? { type: "string", enum: choices } : (answer_schema ?? { type: "string" });
  const { answer } = draft.values;
  const change = (to) => draft.change({ answer: to });
  return html`<form class="stack" onSubmit=${ui.submitted(() => onAnswer(() => valueFrom(schema, answer, "Your answer")))}>
    ${choices.length ? html`<fieldset class="group"><legend>Your answer</legend>${choices.map((choice) => html`<label class="check">
        <input type="radio" name=${id} required checked=${answer === choice} onChange=${() => change(choice)} />${choice}
      </label>`)}</fieldset>`
      : html`<${Form} schema=${schema} label="Your answer" value=${answer} onChange=${change} />`}
    <${ui.Failure} error=${action.error} />
    <div class="row actions"><button class="primary">${action.busy ? "Sending…" : "Send answer"}</button>${children}</div>
  </form>`;
}
