// The small parts that every page uses.
import { h, htm, useEffect } from "../vendor/preact.js";
import { words } from "./format.js";

export const html = htm.bind(h);

const ROLES = ["viewer", "approver", "operator"];
export const actsAs = (me, role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);

const TONES = {
  good: ["completed", "done", "approved", "active", "replied"],
  busy: ["running", "sent"],
  warn: ["waiting", "waiting_human", "pending", "stopped", "revised", "expired"],
  bad: ["failed", "rejected"],
};
export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";

export const Badge = ({ tone = "plain", children }) => html`<span class="badge ${tone}">${children}</span>`;
export const Status = ({ status }) => html`<${Badge} tone=${toneOf(status)}>${words(status)}<//>`;
export const Rehearsal = ({ when }) => when && html`<${Badge} tone="outline">Rehearsal<//>`;

export function RunStatus({ run }) {
  if (run.status === "waiting_human") return html`<${Badge} tone="warn">Needs a person<//>`;
  if (run.status === "completed" && !run.ok) return html`<${Badge} tone="warn">${words(run.stop_reason)}<//>`;
  return html`<${Status} status=${run.status} />`;
}

export const Notice = ({ tone = "plain", children }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>${children}</div>`;

/** Shows a message from the server, whose commands stand in backticks. */
export const Message = ({ text }) =>
  html`<span>${text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}</span>`;

export const Failure = ({ error }) => error && html`<${Notice} tone="bad"><${Message} text=${error.message} /><//>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

/** Shows a `useApi` result: that it is loading, why it failed, or `children(data)`. */
export function Loaded({ from: { data, error, reload }, children }) {
  return html`
    ${error && html`<${Notice} tone="bad">
      <span>${error.message} ${data && "What you see may be out of date."}</span>
      <button onClick=${reload}>Try again</button>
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

export const Card = ({ title, aside, children }) => html`<section class="card">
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

/** `columns` are triples of a header, a function from a row to its cell, and a class. */
export const Table = ({ label, columns, rows }) => html`<${Scroll} label=${label}><table>
  <thead><tr>${columns.map(([header, , kind]) => html`<th scope="col" class=${kind}>${header}</th>`)}</tr></thead>
  <tbody>${rows.map((row) => html`<tr>${columns.map(([, cell, kind]) => html`<td class=${kind}>${cell(row)}</td>`)}</tr>`)}</tbody>
</table><//>`;

export const Pager = ({ offset, step, hasMore, onChange }) => (offset > 0 || hasMore) && html`<div class="row">
  <button disabled=${!offset} onClick=${() => onChange(Math.max(0, offset - step))}>Previous</button>
  <button disabled=${!hasMore} onClick=${() => onChange(offset + step)}>Next</button>
</div>`;

export const CAPS = { usd: "Dollars", calls: "Calls", tokens: "Tokens" };

export const BudgetFields = ({ names = Object.keys(CAPS), usual = {} }) => html`<div class="fields">
  ${names.map((name) => html`<${Field} label=${CAPS[name]}>
    <input name=${name} type="number" min="0" step=${name === "usd" ? "any" : "1"} placeholder=${usual[name] ?? ""} />
  <//>`)}
</div>`;

export function budgetFrom(form) {
  const caps = Object.keys(CAPS).filter((name) => form.get(name)).map((name) => [name, Number(form.get(name))]);
  return caps.length ? Object.fromEntries(caps) : undefined;
}

/** Makes a form's submit handler from a function of its data and the form. */
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(new FormData(event.currentTarget), event.currentTarget);
};
