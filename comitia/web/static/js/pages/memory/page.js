import { setFilters } from "../../address.js";
import { useApi } from "../../api.js";
import { count } from "../../format.js";
import { actsAs, Choice, Empty, Heading, html, Loaded, Select } from "../../ui.js";
import { Add } from "./add.js";
import { Documents } from "./documents.js";
import { Graph, Search } from "./search.js";

const VIEWS = new Map(Object.entries({ search: Search, documents: Documents, graph: Graph }));

export function MemoryPage({ me, filters }) {
  const namespaces = useApi("/memory/namespaces");
  const { view = "search" } = filters;
  // The selector and the field under Add are this one value, so they cannot disagree.
  const namespace = filters.namespace ?? namespaces.data?.[0]?.name ?? me.namespaces[0];
  const views = { search: "Search", documents: "Documents", graph: "Entity graph", ...(actsAs(me, "operator") && { add: "Add" }) };
  const options = (namespaces.data ?? []).map(({ name, documents }) => [name, `${name} (${count(documents, "document")})`]);
  return html`<${Heading} title="Memory" lead="What agents can recall, and why each passage is found.">
      ${options.length > 0 && html`<${Select} aria-label="Namespace" value=${namespace} options=${options}
        onChange=${(to) => setFilters({ namespace: to, id: "", entity: "", offset: "" })} />`}
      <${Choice} label="View" value=${view} options=${views} onChange=${(to) => setFilters({ view: to, id: "", offset: "" })} />
    <//>
    <${Loaded} from=${namespaces}>${() => {
      if (view === "add" && views.add) return html`<${Add} namespace=${namespace ?? "default"} onAdded=${namespaces.reload} />`;
      if (!options.length) return html`<${Empty} title="There is nothing in memory for you">An operator can add documents here, or with <code>comitia memory add</code>.<//>`;
      return html`<${VIEWS.get(view) ?? Search} key=${namespace} me=${me} namespace=${namespace} filters=${filters} onChange=${namespaces.reload} />`;
    }}<//>`;
}
