import { useState } from "../../vendor/preact.js";
import { post, query, useAction, useApi } from "../api.js";
import { Exact } from "../content.js";
import { Diagram } from "../diagram.js";
import { count, money, percent, words } from "../format.js";
import { actsAs, Badge, Card, Choice, Empty, Failure, Heading, html, Loaded, Status } from "../ui.js";

export function CatalogPage({ me }) {
  const [view, setView] = useState("current");
  const entries = useApi(`/catalog${query({ retired: view === "all" })}`);
  return html`<${Heading} title="Catalog" lead="Flows that a triage can follow: declared in a squad, or learned from a plan that worked.">
      <${Choice} label="Which" value=${view} options=${{ current: "In use", all: "With retired" }} onChange=${setView} />
    <//>
    <${Loaded} from=${entries}>${(all) => (all.length
      ? all.map((entry) => html`<${Entry} key=${entry.id} entry=${entry} me=${me} onChange=${entries.reload} />`)
      : html`<${Empty} title="The catalog is empty">It fills when a squad with a <code>triage</code> runs.<//>`)}<//>`;
}

function Entry({ entry, me, onChange }) {
  const action = useAction();
  const button = (path, label, kind) => html`<button class=${kind} disabled=${action.busy}
    onClick=${() => action.run(() => post(`/catalog/${entry.id}/${path}`).then(onChange))}>${label}</button>`;
  const record = entry.uses ? [count(entry.uses, "use"), `${percent(entry.success_rate)} succeeded`, `${money(entry.mean_usd)} on average`] : ["not used yet"];
  const nodes = entry.tasks.map((task) => ({ id: task.id, title: task.id, note: task.agent, tone: "busy still" }));
  const edges = entry.tasks.flatMap((task) => task.needs.map((need) => ({ from: need, to: task.id })));
  return html`<${Card} title=${entry.name} aside=${html`<div class="row">
      <${Badge} tone="outline">${words(entry.origin)}<//><${Status} status=${entry.status} /></div>`}>
    <p>${entry.description}</p>
    <p class="muted">${[entry.squad, entry.scope, `version ${entry.version}`, ...record].filter(Boolean).join(" · ")}
      ${entry.origin_run && html` · <a href="#/runs/${entry.origin_run}">the run that taught it</a>`}</p>
    ${nodes.length > 0 && html`<${Diagram} label="Steps of ${entry.name}" nodes=${nodes} edges=${edges} />`}
    <details><summary>Definition</summary><${Exact} value=${entry.tasks.length ? entry.tasks : entry.definition} /></details>
    <${Failure} error=${action.error} />
    <div class="row actions">
      ${entry.status !== "active" && actsAs(me, "approver") &&
        button(`versions/${entry.version}/approve`, entry.status === "retired" ? "Restore" : "Approve", "primary")}
      ${entry.status !== "retired" && actsAs(me, "operator") && button("retire", "Retire")}
    </div>
  <//>`;
}
