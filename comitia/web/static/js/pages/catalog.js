import { useRef, useState } from "../../vendor/preact.js";
import { setFilters } from "../address.js";
import { post, useAction, useApi } from "../api.js";
import { Diagram } from "../diagram.js";
import { count, money, percent, words } from "../format.js";
import { actsAs, Badge, Card, Choice, Empty, Failure, Heading, html, Loaded, Message, Notice, Status } from "../ui.js";
import { Value } from "../values/content.js";

const isLive = (version) => version.status !== "retired";

export function CatalogPage({ filters: { show = "current" }, ...rest }) {
  return html`<${Heading} title="Catalog" lead="Flows that a triage can follow: declared in a squad, or learned from a plan that worked.">
      <${Choice} label="Which" value=${show} options=${{ current: "In use", all: "With retired" }} onChange=${(to) => setFilters({ show: to })} />
    <//>
    <${Entries} key=${show} withRetired=${show === "all"} ...${rest} />`;
}

function Entries({ withRetired, me, onDecided }) {
  const catalog = useApi("/catalog?versions=true");
  // A version that is retired here keeps its place, so that it can be restored.
  const shown = useRef(new Set()).current;
  const changed = () => {
    catalog.reload();
    onDecided();
  };
  return html`<${Loaded} from=${catalog}>${(all) => {
    const keyOf = ({ id, version }) => `${id}/versions/${version}`;
    for (const version of all) if (withRetired || isLive(version)) shown.add(keyOf(version));
    const entries = [...Map.groupBy(all.filter((version) => shown.has(keyOf(version))), ({ id }) => id)];
    if (!entries.length) return html`<${Empty} title="The catalog is empty">It fills when a squad with a <code>triage</code> runs.<//>`;
    return entries.map(([id, versions]) => html`<${Card} key=${id} title=${versions.at(-1).name}
      aside=${html`<span class="muted">${[versions[0].squad, versions[0].scope].filter(Boolean).join(" · ")}</span>`}>
      ${versions.toReversed().map((version) => html`<${Version} key=${version.version} entry=${version} address="/catalog/${keyOf(version)}"
        offered=${versions.findLast(isLive)} me=${me} onChange=${changed} />`)}
    <//>`);
  }}<//>`;
}

function standing(entry, offered) {
  if (!isLive(entry)) return "New runs are not offered this version.";
  if (entry !== offered) return `New runs are offered version ${offered.version} in place of this one, until that is retired.`;
  return entry.status === "pending" ? "A run that chooses this version waits until somebody approves it." : "New runs are offered this version.";
}

function Version({ entry, address, offered, me, onChange }) {
  const action = useAction();
  const [changed, setChanged] = useState(null);
  const section = useRef();
  const change = (verb) => action.run(async () => {
    setChanged(await post(`${address}/${verb}`));
    section.current.focus({ preventScroll: true });
    onChange();
  });
  const button = (verb, label, kind) => html`<button key=${label} class=${kind} disabled=${action.busy} onClick=${() => change(verb)}>${label}</button>`;
  const record = entry.uses ? [count(entry.uses, "use"), `${percent(entry.success_rate)} succeeded`, `${money(entry.mean_usd)} on average`] : ["Not used yet"];
  const nodes = entry.tasks.map((task) => ({ id: task.id, title: task.id, note: task.agent, tone: "busy still" }));
  const edges = entry.tasks.flatMap((task) => task.needs.map((need) => ({ from: need, to: task.id })));
  return html`<div class="stack version" role="group" aria-label="Version ${entry.version} of ${entry.name}" tabindex="-1" ref=${section}>
    <div class="row"><h3>Version ${entry.version}</h3><${Badge} tone="outline">${words(entry.origin)}<//><${Status} status=${entry.status} /></div>
    <p>${entry.description}</p>
    <p class="muted">${[...record, entry.approved_by && `approved by ${entry.approved_by}`].filter(Boolean).join(" · ")}
      ${entry.origin_run && html` · <a href="#/runs/${entry.origin_run}">the run that taught it</a>`}</p>
    ${nodes.length > 0 && html`<${Diagram} label="Steps of version ${entry.version} of ${entry.name}" nodes=${nodes} edges=${edges} />`}
    <details><summary>Definition</summary><${Value} isData value=${entry.tasks.length ? entry.tasks : entry.definition} /></details>
    <div class="row actions">
      ${entry.status !== "active" && actsAs(me, "approver") && button("approve", isLive(entry) ? "Approve" : entry.approved_by || entry.origin === "declared" ? "Restore" : "Restore and approve", "primary")}
      ${isLive(entry) && actsAs(me, "operator") && button("retire", "Retire")}
    </div>
    <p class="muted" role="status">${standing(entry, offered)}</p>
    <${Failure} error=${action.error} />
    ${changed?.decided_runs.length > 0 && html`<${Notice} tone="good">${count(changed.decided_runs.length, "run")} waited for this, and can now go on.<//>`}
    ${Object.entries(changed?.waiting_runs ?? {}).map(([id, reason]) =>
      html`<${Notice} tone="warn"><a href="#/runs/${id}">A run</a> still waits for this. <${Message} text=${reason} /><//>`)}
  </div>`;
}
