// The filters that Runs and Cost share. Their values are in the address.
import { setFilters } from "./address.js";
import { useApi } from "./api.js";
import { Field, html, Select } from "./ui.js";

export const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Adds days to a date such as `2027-01-31`. */
export const daysAfter = (date, days) => new Date(Date.parse(date) + days * 86_400_000).toISOString().slice(0, 10);

export function today() {
  const now = new Date();
  return new Date(now - now.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

/** A person's range includes its last day, and the API's does not. Text that is no date is left for the API to refuse. */
export const rangeOf = ({ from, to }) => ({ since: from, until: Date.parse(to) ? daysAfter(to, 1) : to, time_zone: TIME_ZONE });

export function DateFields({ from = "", to = "", onChange }) {
  // While its year is being typed, a date passes through the years 2, 20 and 202.
  const field = (label, name, value) => html`<${Field} label=${label}>
    <${Typed} type="date" min="1970-01-01" max="9998-01-01" value=${value}
      onChange=${({ target }) => target.validity.valid && onChange({ [name]: target.value })} />
  <//>`;
  return html`${field("From", "from", from)}${field("To", "to", to)}`;
}

export const useKnownValues = () => useApi("/run-filters").data ?? { squads: [], context: {} };

/** A squad, and a value of the context, such as a customer. That is typed, since there may be thousands. */
export function ScopeFields({ known, filters: { squad, context = "" }, onChange }) {
  const pairs = Object.entries(known.context).flatMap(([name, values]) => values.map((value) => `${name}=${value}`));
  const [firstName] = Object.keys(known.context);
  const choose = ({ target: { value } }) => {
    const text = value.trim();
    onChange({ context: !text || text.includes("=") ? text : (pairs.find((pair) => pair.endsWith(`=${text}`)) ?? `${firstName}=${text}`) });
  };
  return html`<${Field} label="Squad">
      <${Select} value=${squad} options=${[["", "Every squad"], ...known.squads.map((name) => [name, name])]} onChange=${(to) => onChange({ squad: to })} />
    <//>
    ${(firstName || context) && html`<${Field} label="Customer or context">
      <${Typed} type="search" list="contexts" placeholder="Any" value=${context} onChange=${choose} />
      <datalist id="contexts">${pairs.map((pair) => html`<option value=${pair} />`)}</datalist>
    <//>`}`;
}

/** An input that follows `value` only when that changes, so that a refresh of the page never undoes typing. */
export const Typed = ({ value, ...rest }) => html`<input ...${rest} ref=${(input) => {
  if (!input || input.dataset.value === value) return;
  input.dataset.value = value;
  if (input.value !== value) input.value = value;
}} />`;

export const changeFilters = (changes) => setFilters({ offset: "", ...changes });
