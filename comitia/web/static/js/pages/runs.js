import { setFilters } from "../address.js";
import { query, useApi } from "../api.js";
import { changeFilters, DateFields, rangeOf, ScopeFields, Typed, useKnownValues } from "../filters.js";
import { ago, asText, between, clock, duration, money, shorten, shortId } from "../format.js";
import * as ui from "../ui.js";

const { html, Badge, Empty } = ui;
const PAGE = 25;
const VIEWS = { all: "All", running: "Running", waiting: "Waiting", succeeded: "Succeeded", failed: "Failed or stopped" };
const CONDITIONS = { running: { status: ["pending", "running"] }, waiting: { status: "waiting_human" }, succeeded: { ok: true }, failed: { ok: false } };
const facts = (run) => [run.squad, shortId(run.run_id), ...Object.entries(run.context).slice(0, 2).map(([name, value]) => `${name}: ${shorten(asText(value), 30)}`)];
const COLUMNS = [
  ["Task", (run) => html`<a class="title" href="#/runs/${run.run_id}">${shorten(run.task.trim(), 90) || run.workflow_id}</a>
    <div class="row muted">${facts(run).join(" · ")}<${ui.Rehearsal} when=${run.rehearsal} /><${ui.Purpose} run=${run} />
      ${run.parent_run_id && !run.dry && html`<${Badge} tone="outline">Resumed<//>`}</div>`, "wide"],
  ["Status", (run) => html`<${ui.RunStatus} run=${run} />`],
  ["Started", (run) => html`<time title=${clock(run.created_at)}>${between(run.created_at) < 86400 ? ago(run.created_at) : clock(run.created_at)}</time>`, "optional"],
  ["Took", (run) => (run.ended_at ? duration(between(run.created_at, run.ended_at)) : "–"), "number optional"],
  ["Cost", (run) => money(run.usage.usd), "number optional"],
];

export function RunsPage({ filters }) {
  const { view = "all", q = "", squad, context } = filters;
  const offset = Number(filters.offset) || 0;
  const page = useApi(`/runs${query({ ...CONDITIONS[view], q, squad, context, ...rangeOf(filters), offset, limit: PAGE })}`, { seconds: 3 });
  const isFiltered = Object.keys(filters).length > 0;
  return html`<${ui.Heading} title="Runs" lead="Newest first.">
      <${ui.Choice} label="Status" value=${view} options=${VIEWS} onChange=${(to) => changeFilters({ view: to === "all" ? "" : to })} />
    <//>
    <form class="filters" role="search" onSubmit=${ui.submitted((data) => changeFilters({ q: data.get("q") }))}>
      <${ui.Field} label="Words or id"><${Typed} type="search" name="q" value=${q} /><//>
      <${ScopeFields} known=${useKnownValues()} filters=${filters} onChange=${changeFilters} />
      <${DateFields} from=${filters.from} to=${filters.to} onChange=${changeFilters} />
      <div class="row"><button>Search</button>${isFiltered && html`<a href="#/runs">Clear</a>`}</div>
    </form>
    <${ui.Loaded} from=${page}>${({ items, next_offset }) => html`
      ${items.length ? html`<${ui.Card}><${ui.Table} label="Runs" columns=${COLUMNS} rows=${items} /><//>`
        : isFiltered ? html`<${Empty} title="No runs match">Try other words, or clear the filters.<//>`
        : html`<${Empty} title="No runs yet">Runs appear here, wherever they were started.<//>`}
      <${ui.Pager} offset=${offset} step=${PAGE} hasMore=${next_offset !== null} onChange=${(to) => setFilters({ offset: to || "" })} />`}
    <//>`;
}
