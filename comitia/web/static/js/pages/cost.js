import { query, useApi } from "../api.js";
import { changeFilters, DateFields, daysAfter, rangeOf, ScopeFields, TIME_ZONE, today, useKnownValues } from "../filters.js";
import { count, duration, money, number, percent, tokens, words } from "../format.js";
import { Plot } from "../plot.js";
import { Card, Empty, Field, Heading, html, Loaded, Message, Notice, Select, Stat, Table } from "../ui.js";
import { FullLimits } from "./limits.js";

const DAY = 86400;
const MONTHS = 18;
const SPLITS = { squad: "Squad", agent: "Agent", model: "Model", day: "Day", month: "Month", definition: "Version of the squad" };
const orDash = (value, format) => (value == null ? "–" : format(value));
const spent = (cost) => (cost.usd === null && cost.known_usd ? `${money(cost.known_usd)} + unknown` : money(cost.usd));

const COST_COLUMNS = [
  ["Calls", (row) => number(row.calls), "number optional"],
  ["Tokens", (row) => number(tokens(row)), "number optional"],
  ["Context", (row) => percent(row.context_share), "number optional"],
  ["Per task", (row) => orDash(row.usd_per_completed_task, money), "number"],
  ["Cost", spent, "number"],
];
const MEASURED_COLUMNS = [
  ["Squad", (row) => row.squad, "wide"],
  ["Tasks", (row) => number(row.measured.tasks), "number"],
  ["Succeeded", (row) => percent(row.measured.success_rate), "number"],
  ["Changed by a person", (row) => percent(row.measured.intervention_rate), "number"],
  ["Median wait", (row) => orDash(row.measured.median_wait_seconds, duration), "number"],
  ["AI cost", (row) => money(row.measured.usd), "number"],
];
const DECLARED_COLUMNS = [
  ["Squad", (row) => row.squad, "wide"],
  ["Hours replaced", (row) => number(row.declared.hours), "number"],
  ["Their cost", (row) => money(row.declared.manual_usd), "number"],
  ["Less AI cost", (row) => money(row.declared.net_usd), "number"],
];

function monthRange(month) {
  const from = `${month}-01`;
  return { from, to: daysAfter(`${daysAfter(from, 31).slice(0, 7)}-01`, -1) };
}

/** The periods that can be chosen by name: the last days, and each of the last calendar months. */
function periods() {
  const named = [7, 30, 90].map((days) => [`Last ${days} days`, { from: daysAfter(today(), 1 - days), to: today() }]);
  for (let day = today(); named.length < 3 + MONTHS; day = daysAfter(named.at(-1)[1].from, -1)) {
    named.push([new Date(day).toLocaleDateString([], { month: "long", year: "numeric", timeZone: "UTC" }), monthRange(day.slice(0, 7))]);
  }
  return new Map(named);
}

export function CostPage({ filters }) {
  const [named, known] = [periods(), useKnownValues()];
  const range = filters.from || filters.to ? { from: filters.from, to: filters.to } : named.get("Last 30 days");
  const period = [...named].find(([, { from, to }]) => from === range.from && to === range.to)?.[0] ?? "Other dates";
  const splits = { ...SPLITS, ...Object.fromEntries(Object.keys(known.context).map((name) => [`context.${name}`, words(name)])) };
  const split = filters.by ?? "squad";
  const scope = { ...rangeOf(range), squad: filters.squad, context: filters.context };
  const cost = useApi(`/cost${query({ ...scope, by: [...new Set(["day", split])] })}`);
  const impact = useApi(`/impact${query(scope)}`);
  return html`<${Heading} title="Cost and impact" lead="Days are those of ${TIME_ZONE}. Rehearsals and calls in flight are left out." />
    <${FullLimits} />
    <div class="filters">
      <${Field} label="Period"><${Select} value=${period} options=${[...named.keys()].map((name) => [name, name])} onChange=${(to) => changeFilters(named.get(to))} /><//>
      <${DateFields} ...${range} onChange=${(change) => changeFilters({ ...range, ...change })} />
      <${ScopeFields} known=${known} filters=${filters} onChange=${changeFilters} />
      <${Field} label="Split by"><${Select} value=${split} options=${Object.entries(splits)} onChange=${(by) => changeFilters({ by })} /><//>
    </div>
    <${Loaded} from=${cost}>${(report) => (report.by.day.length ? html`<${Spending} report=${report} range=${range} split=${split} heading=${splits[split] ?? split} />`
      : html`<${Empty} title="Nothing was spent in this period">Costs appear with the first model call.<//>`)}<//>
    <${Loaded} from=${impact}>${({ squads }) => squads.length > 0 && html`<${Impact} squads=${squads} />`}<//>`;
}

/** Every day of a range, as seconds since 1970. A long or open range is cut to the days between the first and last spending. */
function daysOf({ from, to }, rows) {
  const isShort = Date.parse(to) - Date.parse(from) < 400 * DAY * 1000;
  const [first, last] = (isShort ? [from, to] : [rows[0].key, rows.at(-1).key]).map((date) => Date.parse(date) / 1000);
  return Array.from({ length: (last - first) / DAY + 1 }, (_, index) => first + index * DAY);
}

function Spending({ report: { total, overall, tasks, by, apart, waste }, range, split, heading }) {
  const days = daysOf(range, by.day);
  const byDay = Map.groupBy(by.day, (row) => Date.parse(row.key) / 1000);
  const sumOf = (day, field) => byDay.get(day)?.reduce((sum, row) => (row[field] === null ? sum : (sum ?? 0) + row[field]), null) ?? null;
  const plot = (label, field) => html`<${Card} title=${label}>
    <${Plot} label=${label} days=${days} values=${days.map((day) => sumOf(day, field))} format=${money} /><//>`;
  const saving = (name, usd, note) => html`<${Stat} label="${name} ${usd < 0 ? "added" : "saved"}" value=${money(usd && Math.abs(usd))}>${note}<//>`;
  const named = (row) => `${row.key || "None"}${row.purpose === "work" ? "" : ` (${words(row.purpose).toLowerCase()})`}`;
  return html`<div class="stats">
      <${Stat} label="Spent" value=${spent(overall)}>${count(overall.calls, "call")}${overall.estimated_usd > 0 && `; ${money(overall.estimated_usd)} is estimated`}<//>
      <${Stat} label="Per completed task" value=${orDash(total.usd_per_completed_task, money)}>${number(tasks.completed)} of ${number(tasks.ended)} completed<//>
      ${saving("Caching", total.cache_saved_usd, "Against no cache")}${saving("Tiers", total.tiers_saved_usd, "Against the standard tier")}
    </div>
    ${waste.map((each) => html`<${Notice} tone="warn"><${Message} text="${each.squad}: ${each.message}" /><//>`)}
    <div class="columns even">${plot("Spending", "known_usd")}${plot("Cost per completed task", "usd_per_completed_task")}</div>
    <${Card} title="Where it went">
      <${Table} label="Cost by ${heading}" columns=${[[heading, named, "wide"], ...COST_COLUMNS]} rows=${by[split]}
        total=${{ ...overall, usd_per_completed_task: total.usd_per_completed_task, key: "Total", purpose: "work" }} />
      ${Object.entries(apart).map(([purpose, each]) => html`<p class="muted">${words(purpose)} cost ${spent(each)}. That counts as spent, and not towards any task.</p>`)}
    <//>`;
}

function Impact({ squads }) {
  const declared = squads.filter((squad) => squad.declared);
  return html`<${Card} title="Impact, as measured"><${Table} label="Measured impact" columns=${MEASURED_COLUMNS} rows=${squads} /><//>
    <${Card} title="Impact, as declared">
      <p class="muted">From the manual hours and the rate that a squad states under <code>replaces</code>. Nobody measured these.
        ${!declared.length && " No squad here states any."}</p>
      ${declared.length > 0 && html`<${Table} label="Declared impact" columns=${DECLARED_COLUMNS} rows=${declared} />`}
    <//>`;
}
