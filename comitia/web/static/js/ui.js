// The small parts that every page uses.
import { h, htm, useEffect, useLayoutEffect, useRef } from "../vendor/preact.js";
import { number, words } from "./format.js";

export const html = htm.bind(h);

const ROLES = ["viewer", "approver", "operator"];
export const actsAs = (me, role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);

const TONES = {
  good: ["completed", "done", "approved", "answered", "active", "replied"],
  busy: ["running", "sent"],
  warn: ["waiting", "waiting_human", "pending", "stopped", "revised", "expired"],
  bad: ["failed", "rejected"],
};
export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";

export const Brand = () => html`<span class="brand"><img src="/static/logo.svg" alt="" width="26" height="26" />Comitia</span>`;

export const Badge = ({ tone = "plain", children }) => html`<span class="badge ${tone}">${children}</span>`;
export const Status = ({ status }) => html`<${Badge} tone=${toneOf(status)}>${words(status)}<//>`;
export const Rehearsal = ({ when }) => when && html`<${Badge} tone="outline">Rehearsal<//>`;

export const Purpose = ({ run: { purpose } }) => purpose !== "work" && html`<${Badge} tone="outline">${purpose === "what_if" ? "Dry run" : words(purpose)}<//>`;

const STOPS = {
  budget_exceeded: "Out of budget", max_rounds: "Out of rounds", max_turns: "Out of turns", max_handoffs: "Too many handoffs",
  loop_detected: "Went in circles", no_quorum: "Too few votes", partial: "Partly failed",
};
export const stopWords = (reason) => STOPS[reason] ?? words(reason);

export function RunStatus({ run }) {
  if (run.paused && run.ok === null) return html`<${Badge} tone="warn">Paused<//>`;
  if (run.status === "waiting_human") return html`<${Badge} tone="warn">Needs a person<//>`;
  if (run.status === "completed" && !run.ok) return html`<${Badge} tone="warn">${run.limit ? "Reached a limit" : stopWords(run.stop_reason)}<//>`;
  return html`<${Status} status=${run.status} />`;
}

export const Notice = ({ tone = "plain", aside, children }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}><div>${children}</div>${aside}</div>`;

/** Shows a message from the server, whose commands stand in backticks. */
export const Message = ({ text }) =>
  html`<span class="text">${text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}</span>`;

export const Failure = ({ error }) => error && html`<${Notice} tone="bad"><${Message} text=${error.message} /><//>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

/** Shows a `useApi` result: that it is loading, why it failed, or `children(data)`. */
export function Loaded({ from: { data, error, reload }, children }) {
  return html`
    ${error && html`<${Notice} tone="bad" aside=${html`<button onClick=${reload}>Try again</button>`}>
      <${Message} text=${error.message} /> ${data && "What you see may be out of date."}
    <//>`}
    ${data ? children(data) : !error && html`<p class="loading" role="status">Loading…</p>`}`;
}

export function Heading({ title, lead, children }) {
  useEffect(() => void (document.title = `${title} · Comitia`), [title]);
  return html`<header class="heading">
    <div><h1>${title}</h1>${lead && html`<p class="lead">${lead}</p>`}</div>
    <div class="row">${children}</div>
  </header>`;
}

export const Card = ({ title, aside, children }) => html`<section class="card" tabindex="-1">
  ${title && html`<header class="spread"><h2>${title}</h2>${aside}</header>`}${children}
</section>`;

export const Field = ({ label, hint, children }) =>
  html`<label class="field"><span>${label}</span>${children}${hint && html`<small>${hint}</small>`}</label>`;

export const Stat = ({ label, value, children }) =>
  html`<div class="card stat"><span>${label}</span><strong>${value}</strong><small>${children}</small></div>`;

export const Choice = ({ label, value, options, onChange }) => html`<div class="choice" role="group" aria-label=${label}>
  ${Object.entries(options).map(([key, text]) =>
    html`<button type="button" aria-pressed=${String(key === value)} onClick=${() => onChange(key)}>${text}</button>`)}
</div>`;

export const Scroll = ({ label, children }) =>
  html`<div class="scroll" tabindex="0" role="group" aria-label=${label}>${children}</div>`;

/**
 * `columns` are triples of a header, a function from a row to its cell, and a class. `total` is a last row.
 * On a phone, a table that `stacks` gives each cell a line, so that no column is out of sight.
 */
export function Table({ label, columns, rows, total, stacks }) {
  const line = (row) => html`<tr>${columns.map(([header, cell, kind]) => html`<td class=${kind} data-header=${header}>${cell(row)}</td>`)}</tr>`;
  return html`<${Scroll} label=${label}><table class=${stacks && "stacks"}>
    <thead><tr>${columns.map(([header, , kind]) => html`<th scope="col" class=${kind}>${header}</th>`)}</tr></thead>
    <tbody>${rows.map(line)}</tbody>${total && html`<tfoot>${line(total)}</tfoot>`}
  </table><//>`;
}

/** Give `total`, or `hasMore` where the total is not known. */
export const Pager = ({ offset, step, total, hasMore = offset + step < total, onChange }) => (offset > 0 || hasMore) && html`<div class="row">
  <button type="button" disabled=${!offset} onClick=${() => onChange(Math.max(0, offset - step))}>Previous</button>
  <button type="button" disabled=${!hasMore} onClick=${() => onChange(offset + step)}>Next</button>
  ${total > 0 && html`<span>${number(offset + 1)} to ${number(Math.min(offset + step, total))} of ${number(total)}</span>`}
</div>`;

/** `options` are pairs of a value and its words. A value that they lack is offered as it is. */
export function Select({ value = "", options, onChange, ...rest }) {
  const all = options.some(([key]) => key === value) ? options : [...options, [value, value]];
  return html`<select value=${value} onChange=${(event) => onChange(event.target.value)} ...${rest}>
    ${all.map(([key, text]) => html`<option key=${key} value=${key}>${text}</option>`)}
  </select>`;
}

/** A file input that shows `files`, so that a draft can bring them back. */
export function FileInput({ files = [], onChange, ...rest }) {
  const input = useRef();
  useLayoutEffect(() => {
    const chosen = new DataTransfer();
    for (const file of files) chosen.items.add(file);
    input.current.files = chosen.files;
  }, [files.length, files[0]]);
  return html`<input type="file" ref=${input} onChange=${(event) => onChange([...event.target.files])} ...${rest} />`;
}

export const CAPS = { usd: "Dollars", calls: "Calls", tokens: "Tokens" };

export const BudgetFields = ({ draft, names = Object.keys(CAPS), usual = {} }) => html`<div class="fields">
  ${names.map((name) => html`<${Field} label=${CAPS[name]}>
    <input type="number" min="0" step=${name === "usd" ? "any" : "1"} placeholder=${usual[name] ?? ""} ...${draft.bind(name)} />
  <//>`)}
</div>`;

export function budgetFrom(values) {
  const caps = Object.keys(CAPS).filter((name) => values[name]).map((name) => [name, Number(values[name])]);
  return caps.length ? Object.fromEntries(caps) : undefined;
}

/** Makes a form's submit handler from a function of its data. */
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(new FormData(event.currentTarget));
};

/**
 * The second step of something that matters: its fields, a button that says what it does, and Back.
 * The keyboard starts in the first field or on the form, never on that button, and returns to what is around.
 */
export function Confirm({ label, tone = "primary", action, onConfirm, onBack, children }) {
  const form = useRef();
  useLayoutEffect(() => {
    const element = form.current;
    const around = element.parentElement.closest("[tabindex]");
    (element.querySelector("textarea, input, select") ?? element).focus();
    return () => element.contains(document.activeElement) && around.focus({ preventScroll: true });
  }, []);
  const back = () => {
    action.reset();
    onBack();
  };
  return html`<form class="stack" tabindex="-1" aria-label=${label} ref=${form} onSubmit=${submitted(onConfirm)}
    onKeyDown=${(event) => event.key === "Escape" && back()}>
    ${children}
    <${Failure} error=${action.error} />
    <div class="row actions">
      <button class=${tone} aria-busy=${action.busy}>${action.busy ? "Sending…" : label}</button>
      <button type="button" onClick=${back}>Back</button>
    </div>
  </form>`;
}
