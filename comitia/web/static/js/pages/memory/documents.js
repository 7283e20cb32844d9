// A namespace's documents: the list, and reading, correcting and removing one.
import { pageLink, setFilters } from "../../address.js";
import { api, query, uploads, useAction, useApi } from "../../api.js";
import { useDraft } from "../../drafts.js";
import { changeFilters, Typed } from "../../filters.js";
import { number } from "../../format.js";
import * as ui from "../../ui.js";
import { Plain, Value } from "../../values/content.js";

const { html, Card, Field } = ui;
const PAGE = 50;

export const Documents = (props) => html`<${props.filters.id ? Document : List} key=${props.filters.id} ...${props} />`;

function List({ namespace, filters: { named = "", offset: given } }) {
  const offset = Number(given) || 0;
  const page = useApi(`/memory/documents${query({ namespace, containing: named, offset, limit: PAGE + 1 })}`);
  const columns = [
    ["Document", ({ id, complete }) => html`<a class="title" href=${pageLink("memory", { namespace, view: "documents", id })}>${id}</a>
      ${!complete && html` <${ui.Badge} tone="warn">Partly indexed<//>`}`, "wide"],
    ["Passages", ({ chunks }) => number(chunks), "number"],
  ];
  const search = html`<form class="search" role="search" onSubmit=${ui.submitted((data) => changeFilters({ named: data.get("named") }))}>
    <${Typed} name="named" type="search" aria-label="Part of a name" placeholder="Part of a name" value=${named} /><button>Find</button>
  </form>`;
  return html`<${Card} title="Documents" aside=${search}><${ui.Loaded} from=${page}>${(found) => html`
    ${found.length ? html`<${ui.Table} label="Documents" columns=${columns} rows=${found.slice(0, PAGE)} />` : html`<p class="muted">There are none.</p>`}
    <${ui.Pager} offset=${offset} step=${PAGE} hasMore=${found.length > PAGE} onChange=${(to) => setFilters({ offset: to || "" })} />`}
  <//><//>`;
}

function Document({ me, namespace, filters: { id }, onChange }) {
  const address = `/memory/document${query({ namespace, id })}`;
  const loaded = useApi(address);
  const draft = useDraft(address);
  const action = useAction();
  const { mode, files } = draft.values;
  const back = () => draft.change({ mode: null });
  const save = (text) => action.run(async () => {
    if (!files?.length && !text.trim()) throw new Error("The text is empty. Write one, or go back and remove the document.");
    const content = files?.length ? { file: (await uploads(files))[0] } : { text };
    const { failed, added } = await api("/memory/document", { method: "PUT", body: { namespace, id, ...content } });
    if (failed.length && !added.length) throw new Error(failed[0].reason);
    draft.discard();
    loaded.reload();
  });
  const remove = () => action.run(async () => {
    await api(address, { method: "DELETE" });
    draft.discard();
    onChange();
    setFilters({ id: "" }, { replace: true });
  });
  return html`<${Card} title=${id} aside=${html`<a href=${pageLink("memory", { namespace, view: "documents" })}>All documents</a>`}>
    <${ui.Loaded} from=${loaded}>${({ text, facts, metadata }) => {
      const corrected = draft.values.text ?? text;
      if (mode === "correct") {
        return html`<${ui.Confirm} label="Save" action=${action} onConfirm=${() => save(corrected)} onBack=${back}>
          ${!facts && !files?.length && html`<${Field} label="Text"><textarea class="long" rows="12" ...${draft.bind("text")} value=${corrected} /><//>`}
          <${Field} label="A file to take its place"><${ui.FileInput} files=${files} onChange=${(to) => draft.change({ files: to })} /><//>
        <//>`;
      }
      return html`<div class="subject" tabindex="0" role="group" aria-label="The document">
          ${text && html`<${Plain} text=${text} />`}${facts && html`<${Value} value=${facts} isData />`}
        </div>
        ${Object.keys(metadata).length > 0 && html`<details><summary>Metadata</summary><${Value} value=${metadata} isData /></details>`}
        ${mode === "remove" ? html`<${ui.Confirm} label="Yes, remove it" tone="danger" action=${action} onConfirm=${remove} onBack=${back}>
            <p>Remove ${id} from ${namespace}? Agents will no longer recall it, and this cannot be undone.</p>
          <//>`
          : ui.actsAs(me, "operator") && html`<div class="row actions">
            <button onClick=${() => draft.change({ mode: "correct" })}>Correct</button><button onClick=${() => draft.change({ mode: "remove" })}>Remove</button>
          </div>`}`;
    }}<//>
  <//>`;
}
