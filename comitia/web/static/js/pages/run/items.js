// The items of a list, while it runs and however it ended.
import { useState } from "../../../vendor/preact.js";
import { query, useApi } from "../../api.js";
import { count, number, shorten } from "../../format.js";
import * as ui from "../../ui.js";
import { columnNames, fieldOf, Value } from "../../values/content.js";
import { titleOf } from "./step.js";

const { html } = ui;
const PAGE = 25;
const MOST_COLUMNS = 5;
const LONGEST_CELL = 300;
const OK = { all: undefined, done: true, failed: false };

/** A list that a resume reused, or whose output was replaced, has that output and no items of its own. */
export const hasItems = ({ kind, reused, details }) => kind === "each" && !reused && !details.replaced;

/** A column for each field of the items' inputs or outputs, or else one for the whole of each. */
function columnsFor(items, part, header) {
  const values = items.map((item) => item[part]).filter((value) => value !== null);
  const show = (value) => value != null && html`<${Value} value=${typeof value === "string" ? shorten(value, LONGEST_CELL) : value} isData />`;
  const names = columnNames(values);
  if (names?.length <= MOST_COLUMNS) return names.map((name) => [name, (item) => show(fieldOf(item[part], name)), "cell"]);
  return values.length ? [[header, (item) => show(item[part]), "cell"]] : [];
}

export function Items({ runId, step, version, onSelect, onRetry }) {
  const [{ view, offset }, setPlace] = useState({ view: "all", offset: 0 });
  const asked = { path: step.path, ok: OK[view] };
  const page = useApi(`/runs/${runId}/items${query({ ...asked, offset, limit: PAGE })}`, { version, isSteady: true });
  const views = html`<${ui.Choice} label="Which items" value=${view} options=${{ all: "All", done: "Succeeded", failed: "Failed" }}
    onChange=${(to) => setPlace({ view: to, offset: 0 })} />`;
  return html`<${ui.Card} title=${step.parent ? `Items of ${titleOf(step)}` : "Items"} aside=${views}><${ui.Loaded} from=${page}>${({ items, total, counts }) => {
    const sum = (...statuses) => statuses.reduce((all, status) => all + (counts[status] ?? 0), 0);
    const [whole, done, failed] = [sum(...Object.keys(counts)), sum("done", "skipped"), sum("failed", "stopped")];
    const rest = whole - done - failed;
    const columns = [
      ["No.", (item) => (item.path ? html`<button class="link" aria-label="Show item ${item.number}" onClick=${() => onSelect(item.path)}>${item.number}</button>` : item.number)],
      ["Status", (item) => html`<${ui.Status} status=${item.status} />`],
      ...columnsFor(items, "item", "Item"),
      ...columnsFor(items, "output", "Output"),
      ...(items.some((item) => item.reason) ? [["Reason", ({ reason, status }) => reason && (status === "stopped" ? ui.stopWords(reason) : reason), "cell reason"]] : []),
    ];
    return html`<p class="row" role="status">
        <span>${number(done)} of ${count(whole, "item")} succeeded${failed > 0 && `, ${number(failed)} failed`}${rest > 0 && `, ${number(rest)} ${step.ended_at ? "not finished" : "to go"}`}.</span>
        <progress aria-label="Items that have ended" max=${whole || 1} value=${done + failed} />
      </p>
      ${items.length ? html`<${ui.Table} label="Items" columns=${columns} rows=${items} stacks />` : html`<p class="muted">There are none.</p>`}
      <div class="spread">
        <${ui.Pager} offset=${offset} step=${PAGE} total=${total} onChange=${(to) => setPlace({ view, offset: to })} />
        <div class="row">
          ${total > 0 && html`<a class="button" download href="/api/runs/${runId}/items.csv${query(asked)}">Download ${count(total, "item")} as CSV</a>`}
          ${onRetry && failed > 0 && html`<button onClick=${onRetry}>Retry the ${number(failed)} that failed${rest > 0 && `, and do the other ${number(rest)}`}</button>`}
        </div>
      </div>`;
  }}<//><//>`;
}
