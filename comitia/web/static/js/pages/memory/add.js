// Adding files and notes to a namespace.
import { useState } from "../../../vendor/preact.js";
import { setFilters } from "../../address.js";
import { post, uploads, useAction } from "../../api.js";
import { useDraft } from "../../drafts.js";
import { Typed } from "../../filters.js";
import { count } from "../../format.js";
import { Failure, Field, FileInput, html, Notice, submitted } from "../../ui.js";

export function Add({ namespace, onAdded }) {
  const draft = useDraft("add to memory");
  const action = useAction();
  const [report, setReport] = useState(null);
  const add = (data) => action.run(async () => {
    setReport(null);
    const body = { namespace: data.get("namespace"), text: draft.values.text || undefined, files: await uploads(draft.values.files) };
    if (!body.text && !body.files.length) throw new Error("There is nothing to add. Choose a file, or write a note.");
    setReport({ ...(await post("/memory/documents", body)), namespace: body.namespace });
    // Or the next press would put the same things into whichever namespace is chosen by then.
    draft.discard();
    onAdded();
  });
  const name = ({ target: { value } }) => value && setFilters({ namespace: value }, { replace: true });
  const known = report && report.unchanged.length + report.skipped.length;
  return html`<form class="card reading" onSubmit=${submitted(add)}>
    <${Field} label="Namespace" hint="A new name makes a new one."><${Typed} name="namespace" value=${namespace} required onInput=${name} /><//>
    <${Field} label="Files" hint="A file replaces an earlier one of the same name.">
      <${FileInput} multiple files=${draft.values.files} onChange=${(files) => draft.change({ files })} />
    <//>
    <${Field} label="Or a note"><textarea rows="4" ...${draft.bind("text")} /><//>
    <div class="row actions"><button class="primary">${action.busy ? "Indexing…" : "Add to memory"}</button></div>
    <${Failure} error=${action.error} />
    ${report && html`<${Notice} tone=${report.added.length ? "good" : "plain"}>
      Added ${count(report.added.length, "document")} to ${report.namespace}${report.added.length > 0 && `: ${report.added.slice(0, 10).join(", ")}`}.
      ${known > 0 && ` It already had ${known}.`}
    <//>`}
    ${report?.failed.map(({ source, reason }) => html`<${Notice} tone="bad">${source}: ${reason}<//>`)}
    ${report?.ignored.map(({ source, reason }) => html`<${Notice} tone="warn">${source}: ${reason}<//>`)}
  </form>`;
}
