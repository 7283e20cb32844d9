import { useState } from "../../vendor/preact.js";
import { post, query, uploads, useAction, useApi } from "../api.js";
import { Markdown } from "../content.js";
import { Diagram } from "../diagram.js";
import { count } from "../format.js";
import * as ui from "../ui.js";

const { html, Card, Empty, Field, Loaded, Notice } = ui;
const RANKS = { lexical: "Words", dense: "Meaning", graph: "Graph", fused: "Combined", reranked: "Reranked" };
const MOST_ENTITIES = 80;

export function MemoryPage({ me }) {
  const namespaces = useApi("/memory/namespaces");
  const [chosen, choose] = useState(null);
  const [view, setView] = useState("search");
  const namespace = chosen ?? namespaces.data?.[0]?.name;
  const views = { search: "Search", graph: "Entity graph", ...(ui.actsAs(me, "operator") && { add: "Add" }) };
  return html`<${ui.Heading} title="Memory" lead="What agents can recall, and why each passage is found.">
      ${namespace && html`<select aria-label="Namespace" value=${namespace} onChange=${(event) => choose(event.target.value)}>
        ${namespaces.data.map(({ name, documents }) => html`<option value=${name}>${name} (${count(documents, "document")})</option>`)}
      </select>`}
      <${ui.Choice} label="View" value=${view} options=${views} onChange=${setView} />
    <//>
    <${Loaded} from=${namespaces}>${() => {
      if (view === "add") return html`<${Add} namespace=${namespace} onAdded=${namespaces.reload} />`;
      if (!namespace) return html`<${Empty} title="There is nothing in memory for you">An operator can add documents here, or with <code>comitia memory add</code>.<//>`;
      return html`<${view === "search" ? Search : Graph} key=${namespace} namespace=${namespace} />`;
    }}<//>`;
}

function Search({ namespace }) {
  const [asked, ask] = useState("");
  const results = useApi(asked && `/memory/search${query({ namespace, query: asked })}`);
  return html`<form class="search reading" role="search" onSubmit=${ui.submitted((data) => ask(data.get("query")))}>
      <input name="query" type="search" aria-label="Question" placeholder="Ask as an agent would" required />
      <button class="primary">Search</button>
    </form>
    ${asked ? html`<div class="stack reading"><${Loaded} from=${results}>${({ hits, warnings }) => html`
      ${warnings.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}
      ${hits.length ? hits.map((hit) => html`<${Hit} hit=${hit} />`) : html`<${Empty} title="Nothing was found">Try other words.<//>`}`}
    <//></div>` : html`<p class="muted">Each passage shows its rank by words, meaning and the graph. The first search loads the models, which takes a while.</p>`}`;
}

const Hit = ({ hit }) => html`<${Card} title=${hit.heading || hit.document} aside=${hit.heading && html`<span class="muted">${hit.document}</span>`}>
  <${Markdown} text=${hit.text} />
  <div class="row">${Object.entries(RANKS).map(([leg, label]) => hit.ranks[leg] && html`<${ui.Badge} tone="outline">${label} #${hit.ranks[leg]}<//>`)}</div>
  ${hit.via.length > 0 && html`<p class="muted">Reached through: ${hit.via.join("; ")}</p>`}
<//>`;

function Graph({ namespace }) {
  const [entity, focus] = useState("");
  const graph = useApi(`/memory/graph${query({ namespace, entity })}`);
  const controls = html`<form class="search" onSubmit=${ui.submitted((data) => focus(data.get("entity")))}>
    <input name="entity" aria-label="Entity" placeholder="Find an entity" /><button>Show</button>
    ${entity && html`<button type="reset" onClick=${() => focus("")}>All</button>`}
  </form>`;
  return html`<${Card} title=${entity ? `Around ${entity}` : "Entities"} aside=${controls}><${Loaded} from=${graph}>${({ entities, relations, truncated }) => {
    if (!entities.length) return html`<p class="muted">There are no entities here. Add a file of facts, or have a model extract them.</p>`;
    const nodes = entities.slice(0, MOST_ENTITIES).map(({ name, type }) => ({ id: name, title: name, note: type ?? "entity", tone: "busy still" }));
    const edges = relations.slice(0, 3 * MOST_ENTITIES).map(({ source, target, type }) => ({ from: source, to: target, label: type }));
    const isCut = truncated || nodes.length < entities.length || edges.length < relations.length;
    return html`<${Diagram} label="Entity graph" nodes=${nodes} edges=${edges} selected=${entity} onSelect=${focus} />
      <p class="muted">${isCut && "This is only part of the graph. "}Choose an entity to see what surrounds it.</p>`;
  }}<//><//>`;
}

function Add({ namespace, onAdded }) {
  const action = useAction();
  const [report, setReport] = useState(null);
  const add = (data) => action.run(async () => {
    const files = await uploads(data.getAll("files"));
    setReport(await post("/memory/documents", { namespace: data.get("namespace"), text: data.get("text") || undefined, files }));
    onAdded();
  });
  return html`<form class="card reading" onSubmit=${ui.submitted(add)}>
    <${Field} label="Namespace" hint="A new name makes a new one."><input name="namespace" defaultValue=${namespace ?? "default"} required /><//>
    <${Field} label="Files" hint="A file replaces an earlier one of the same name."><input name="files" type="file" multiple /><//>
    <${Field} label="Or a note"><textarea name="text" rows="4" /><//>
    <${ui.Failure} error=${action.error} />
    ${report && html`<${Notice} tone="good">Added ${count(report.added.length, "document")}; ${report.unchanged.length + report.skipped.length} already known.<//>`}
    ${report?.failed.map(({ source, reason }) => html`<${Notice} tone="bad">${source}: ${reason}<//>`)}
    <div class="row actions"><button class="primary" disabled=${action.busy}>${action.busy ? "Indexing…" : "Add to memory"}</button></div>
  </form>`;
}
