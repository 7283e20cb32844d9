import { useState } from "../../vendor/preact.js";
import { query, useApi } from "../api.js";
import { ago, between, clock, duration, money, shorten } from "../format.js";
import { Badge, Card, Choice, Empty, Heading, html, Loaded, Pager, Rehearsal, RunStatus, Table } from "../ui.js";

const PAGE = 25;
const VIEWS = { all: "All", running: "Running", waiting_human: "Waiting", completed: "Ended", failed: "Failed" };
const STATUSES = { all: [], completed: ["completed", "cancelled"] };
const COLUMNS = [
  ["Task", (run) => html`<a class="title" href="#/runs/${run.run_id}">${shorten(run.task.trim(), 90) || run.workflow_id}</a>
    <div class="row muted">${run.squad}<${Rehearsal} when=${run.rehearsal} />
      ${run.purpose !== "work" && html`<${Badge} tone="outline">${run.purpose}<//>`}</div>`, "wide"],
  ["Status", (run) => html`<${RunStatus} run=${run} />`],
  ["Started", (run) => html`<time title=${clock(run.created_at)}>${ago(run.created_at)}</time>`, "optional"],
  ["Took", (run) => (run.ended_at ? duration(between(run.created_at, run.ended_at)) : "–"), "number optional"],
  ["Cost", (run) => money(run.usage.usd), "number optional"],
];

export function RunsPage() {
  const [{ view, squad, offset }, setFilter] = useState({ view: "all", squad: "", offset: 0 });
  const change = (changes) => setFilter({ view, squad, offset: 0, ...changes });
  const page = useApi(`/runs${query({ status: STATUSES[view] ?? view, squad, offset, limit: PAGE })}`, { seconds: 3 });
  const served = useApi("/squads").data?.items.map((each) => each.name) ?? [];
  const squads = new Set([...served, ...(page.data?.items.map((run) => run.squad) ?? []), squad].filter(Boolean));
  return html`<${Heading} title="Runs" lead="Newest first.">
      <select aria-label="Squad" value=${squad} onChange=${(event) => change({ squad: event.target.value })}>
        <option value="">Every squad</option>${[...squads].sort().map((name) => html`<option key=${name}>${name}</option>`)}
      </select>
      <${Choice} label="Status" value=${view} options=${VIEWS} onChange=${(chosen) => change({ view: chosen })} />
    <//>
    <${Loaded} from=${page}>${({ items, next_offset }) => html`
      ${items.length ? html`<${Card}><${Table} label="Runs" columns=${COLUMNS} rows=${items} /><//>`
        : view === "all" && !squad ? html`<${Empty} title="No runs yet">Runs appear here, wherever they were started.<//>`
        : html`<${Empty} title="No runs match">Try another status or squad.<//>`}
      <${Pager} offset=${offset} step=${PAGE} hasMore=${next_offset !== null} onChange=${(to) => change({ offset: to })} />`}
    <//>`;
}
