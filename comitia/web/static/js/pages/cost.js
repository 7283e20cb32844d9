import { useState } from "../../vendor/preact.js";
import { query, useApi } from "../api.js";
import { count, duration, money, number, percent, tokens, words } from "../format.js";
import { Plot } from "../plot.js";
import { Card, Choice, Empty, Heading, html, Loaded, Message, Notice, Stat, Table } from "../ui.js";

const DAY = 86400;
const SPLITS = { squad: "Squad", agent: "Agent", model: "Model", day: "Day" };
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

export function CostPage() {
  const [period, setPeriod] = useState("30");
  const today = Math.floor(Date.now() / 1000 / DAY) * DAY;
  const days = Array.from({ length: Number(period) }, (_, index) => today - (period - 1 - index) * DAY);
  const since = new Date(days[0] * 1000).toISOString();
  const cost = useApi(`/cost${query({ since, by: Object.keys(SPLITS) })}`);
  const impact = useApi(`/impact${query({ since })}`);
  return html`<${Heading} title="Cost and impact" lead="Real work only, by day in UTC. Rehearsals are left out.">
      <${Choice} label="Period" value=${period} options=${{ 7: "7 days", 30: "30 days", 90: "90 days" }} onChange=${setPeriod} />
    <//>
    <${Loaded} from=${cost}>${(report) => (report.by.day.length ? html`<${Spending} report=${report} days=${days} />`
      : html`<${Empty} title="Nothing was spent in this period">Costs appear with the first model call.<//>`)}<//>
    <${Loaded} from=${impact}>${({ squads }) => squads.length > 0 && html`<${Impact} squads=${squads} />`}<//>`;
}

function Spending({ report: { total, tasks, by, apart, waste }, days }) {
  const [split, setSplit] = useState("squad");
  const work = new Map(by.day.filter((row) => row.purpose === "work").map((row) => [Date.parse(row.key) / 1000, row]));
  const plot = (label, field) => html`<${Card} title=${label}>
    <${Plot} label=${label} days=${days} values=${days.map((day) => work.get(day)?.[field] ?? null)} format=${money} /><//>`;
  const saving = (name, usd, note) => html`<${Stat} label="${name} ${usd < 0 ? "added" : "saved"}" value=${money(usd && Math.abs(usd))}>${note}<//>`;
  const named = (row) => (row.purpose === "work" ? row.key : `${row.key} (${row.purpose})`);
  return html`<div class="stats">
      <${Stat} label="Spent" value=${spent(total)}>${count(total.calls, "call")}${total.estimated_usd > 0 && `; ${money(total.estimated_usd)} is estimated`}<//>
      <${Stat} label="Per completed task" value=${orDash(total.usd_per_completed_task, money)}>${number(tasks.completed)} of ${number(tasks.ended)} completed<//>
      ${saving("Caching", total.cache_saved_usd, "Against no cache")}${saving("Tiers", total.tiers_saved_usd, "Against the standard tier")}
    </div>
    ${waste.map((each) => html`<${Notice} tone="warn"><${Message} text="${each.squad}: ${each.message}" /><//>`)}
    <div class="columns even">${plot("Spending", "known_usd")}${plot("Cost per completed task", "usd_per_completed_task")}</div>
    <${Card} title="Where it went" aside=${html`<${Choice} label="Split by" value=${split} options=${SPLITS} onChange=${setSplit} />`}>
      <${Table} label="Cost by ${split}" columns=${[[SPLITS[split], named, "wide"], ...COST_COLUMNS]} rows=${by[split]} />
      ${Object.entries(apart).map(([purpose, each]) => html`<p class="muted">${words(purpose)} cost ${spent(each)}, apart from the figures at the top.</p>`)}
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
