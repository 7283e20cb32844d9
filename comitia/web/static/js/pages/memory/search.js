// Finding things in a namespace: passages by a question, and entities in the graph.
import { pageLink, setFilters } from "../../address.js";
import { query, useApi } from "../../api.js";
import { Diagram } from "../../diagram.js";
import { Typed } from "../../filters.js";
import * as ui from "../../ui.js";
import { Plain } from "../../values/content.js";

const { html, Card, Empty, Loaded, Notice } = ui;
const RANKS = { lexical: "Words", dense: "Meaning", graph: "Graph", fused: "Combined", reranked: "Reranked" };
const MOST_ENTITIES = 80;

export function Search({ namespace, filters: { q: asked = "" } }) {
  const results = useApi(asked && `/memory/search${query({ namespace, query: asked })}`);
  return html`<form class="search reading" role="search" onSubmit=${ui.submitted((data) => setFilters({ q: data.get("query") }))}>
      <${Typed} name="query" type="search" value=${asked} aria-label="Question" placeholder="Ask as an agent would" required />
      <button class="primary">Search</button>
    </form>
    ${asked ? html`<div class="stack reading"><${Loaded} from=${results}>${({ hits, warnings }) => html`
      ${warnings.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}
      ${hits.length ? hits.map((hit) => html`<${Hit} hit=${hit} />`) : html`<${Empty} title="Nothing was found">Try other words.<//>`}`}
    <//></div>` : html`<p class="muted">Each passage shows its rank by words, meaning and the graph. The first search loads the models, which takes a while.</p>`}`;
}

const Hit = ({ hit }) => html`<${Card} title=${hit.heading || hit.document} aside=${html`
  <a href=${pageLink("memory", { namespace: hit.namespace, view: "documents", id: hit.document })}>Open ${hit.document}</a>`}>
  <${Plain} text=${hit.text} />
  <div class="row">${Object.entries(RANKS).map(([leg, label]) => hit.ranks[leg] && html`<${ui.Badge} tone="outline">${label} #${hit.ranks[leg]}<//>`)}</div>
  ${hit.via.length > 0 && html`<p class="muted">Reached through: ${hit.via.join("; ")}</p>`}
<//>`;

export function Graph({ namespace, filters: { entity = "" } }) {
  const focus = (name) => setFilters({ entity: name });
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
