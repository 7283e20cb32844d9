import { useEffect, useState } from "../../vendor/preact.js";
import { newRequestId, post, uploads, useAction, useApi } from "../api.js";
import { useDraft } from "../drafts.js";
import { count } from "../format.js";
import * as ui from "../ui.js";
import { Value } from "../values/content.js";
import { Form } from "../values/form.js";
import { fieldsOf, jsonFrom, shapeOf, valueFrom } from "../values/schema.js";

const { html, Field } = ui;
const PREVIEWED_ROWS = 5;

export function NewRunPage({ me }) {
  const squads = useApi("/squads");
  return html`<${ui.Heading} title="New run" lead="Choose a squad, and tell it what you need." />
    <${ui.Loaded} from=${squads}>${({ items, rehearsals_only }) => {
      if (!ui.actsAs(me, "operator")) return html`<${ui.Empty} title="Only operators start runs">Ask for an operator's token.<//>`;
      if (!items.length) {
        return html`<${ui.Empty} title="This server has no squads">Name them when you start it: <code>comitia serve FILES</code>.<//>`;
      }
      return html`<${Start} me=${me} squads=${items} rehearsalsOnly=${rehearsals_only} />`;
    }}<//>`;
}

/** The token supplies the values that it pins, so the form does not ask for them. */
function withoutPins(schema, pins) {
  if (!schema) return null;
  const shape = shapeOf(schema, undefined, schema);
  const properties = Object.entries(shape.properties ?? {}).filter(([name]) => !Object.hasOwn(pins, name));
  return { type: "object", $defs: schema.$defs, required: shape.required, properties: Object.fromEntries(properties) };
}

const typedJson = (text, where) => (text?.trim() ? jsonFrom(text, where) : undefined);

async function inputFrom(schema, { dataFiles, input, inputJson }) {
  if (dataFiles?.length) return { input_file: (await uploads(dataFiles))[0] };
  if (schema && shapeOf(schema, input, schema).type === "array" && !input?.length) throw new Error("Choose a data file, or add a row.");
  return { input: schema ? valueFrom(schema, input, "The input") : typedJson(inputJson, "The input") };
}

function Start({ me, squads, rehearsalsOnly }) {
  const draft = useDraft("new run");
  const squad = squads.find(({ name }) => name === draft.values.squad) ?? squads[0];
  // The briefing follows a change of squad. Data that was meant for one squad does not.
  const data = useDraft(`new run of ${squad.name}`);
  const context = withoutPins(squad.context, me.context);
  const action = useAction();
  const start = () => action.run(async () => {
    const { task, files, rehearse, requestId } = draft.values;
    const body = {
      squad: squad.name,
      task,
      files: await uploads(files),
      ...(await inputFrom(squad.input, data.values)),
      context: context ? valueFrom(context, data.values.context, "The context") : typedJson(data.values.contextJson, "The context"),
      budget: ui.budgetFrom(data.values),
      rehearse: rehearsalsOnly || Boolean(rehearse),
    };
    const started = await post("/runs", body, { "Idempotency-Key": requestId });
    draft.discard();
    data.discard();
    draft.change({ squad: squad.name });
    location.hash = `#/runs/${started.run_id}`;
  });
  const edited = (form) => {
    const change = (changes) => {
      action.reset();
      draft.change({ requestId: newRequestId() });
      form.change(changes);
    };
    return { values: form.values, change, bind: (name) => ({ ...form.bind(name), onInput: (event) => change({ [name]: event.target.value }) }) };
  };
  const [fields, dataFields] = [edited(draft), edited(data)];
  return html`<div class="columns">
    <form class="card" onSubmit=${ui.submitted(start)}>
      <${Field} label="Squad">
        <${ui.Select} value=${squad.name} options=${squads.map(({ name }) => [name, name])} onChange=${(name) => fields.change({ squad: name })} />
      <//>
      <${Field} label="Briefing"><textarea class="long" rows="5" required placeholder="What should the squad do, and for whom?" ...${fields.bind("task")} /><//>
      ${squad.input && html`<${Input} key=${squad.name} squad=${squad} draft=${dataFields} />`}
      ${context && Object.keys(context.properties).length > 0 && html`<fieldset class="group"><legend>Context</legend>
        <${Form} schema=${context} value=${data.values.context} onChange=${(to) => dataFields.change({ context: to })} />
      </fieldset>`}
      <${Field} label="Files" hint="Agents see PDFs, images and text. Tools can read any file.">
        <${ui.FileInput} multiple files=${draft.values.files} onChange=${(files) => fields.change({ files })} />
      <//>
      <fieldset><legend>Budget</legend><${ui.BudgetFields} draft=${dataFields} usual=${squad.budget} />
        <small>A cap that you leave blank stays as the squad has it.</small>
      </fieldset>
      ${!(squad.input && context) && html`<details open=${["dataFiles", "inputJson", "contextJson"].some((name) => name in data.values)}>
        <summary>Data and context</summary><div class="stack">
          ${!squad.input && html`<${Input} key=${squad.name} squad=${squad} draft=${dataFields} />`}
          ${!context && html`<${Field} label="Context" hint='Trusted values that no model sees, as JSON: {"customer": "42"}.'>
            <textarea class="code" rows="1" ...${dataFields.bind("contextJson")} /><//>`}
        </div></details>`}
      ${rehearsalsOnly ? html`<${ui.Notice} tone="warn">This server has no key for Claude, so the run will be a rehearsal with placeholder replies.<//>`
        : html`<label class="check"><input type="checkbox" checked=${Boolean(draft.values.rehearse)}
          onChange=${(event) => fields.change({ rehearse: event.target.checked })} />Rehearse with placeholder replies, at no cost</label>`}
      <${ui.Failure} error=${action.error} />
      <div class="row actions"><button class="primary">${action.busy ? "Starting…" : "Start run"}</button></div>
    </form>
    <${About} squad=${squad} />
  </div>`;
}

function Input({ squad: { name, input: schema }, draft }) {
  const { dataFiles, input } = draft.values;
  const [file] = dataFiles ?? [];
  const shape = schema && shapeOf(schema, input, schema);
  const form = (label) => html`<${Form} schema=${schema} label=${label} value=${input} onChange=${(to) => draft.change({ input: to })} />`;
  if (shape?.type === "object") return html`<fieldset class="group"><legend>Input</legend>${form("Input")}</fieldset>`;
  if (schema && shape.type !== "array") return form("Input");
  const columns = schema ? fieldsOf(shapeOf(shape.items, undefined, schema)).map((field) => field.name) : [];
  const hint = `A CSV, TSV or JSON file${columns.length ? `, with the columns ${columns.join(", ")}` : " for the first step"}.`;
  return html`<${Field} label="Data file" hint=${hint}>
      <${ui.FileInput} accept=".csv,.tsv,.json,.jsonl,.ndjson,.txt" files=${dataFiles} onChange=${(files) => draft.change({ dataFiles: files })} />
    <//>
    ${file ? html`<${Preview} squad=${name} file=${file} />
        <div class="row small"><button type="button" onClick=${() => draft.change({ dataFiles: [] })}>Remove the file</button></div>`
      : schema ? form("Rows to type in place of a file")
      : html`<${Field} label="Input" hint="JSON, in place of a file."><textarea class="code" rows="1" ...${draft.bind("inputJson")} /><//>`}`;
}

/** Shows how the server reads a file, or what is wrong with it, before anything starts. */
function Preview({ squad, file }) {
  const [{ read, error }, setResult] = useState({});
  useEffect(() => {
    let isCurrent = true;
    setResult({});
    uploads([file]).then(([input_file]) => post(`/squads/${squad}/check?only=input`, { input_file }))
      .then((found) => isCurrent && setResult({ read: found }), (failure) => isCurrent && setResult({ error: failure }));
    return () => void (isCurrent = false);
  }, [file]);
  if (!read) return error ? html`<${ui.Failure} error=${error} />` : html`<p class="muted" role="status">Reading the file…</p>`;
  return html`${read.items !== null && html`<p role="status">It has ${count(read.items, "row")}${read.items > PREVIEWED_ROWS && ". These are the first"}.</p>`}
    <div class="subject" tabindex="0" role="group" aria-label="The file as it was read">
      <${Value} isData value=${read.items === null ? read.input : read.input.slice(0, PREVIEWED_ROWS)} />
    </div>`;
}

function About({ squad }) {
  const { least_calls: least, most_calls: most } = squad;
  const calls = most === null ? (least ? `at least ${count(least, "model call")}` : "its input decides how many model calls it makes") : `${least < most ? `${least} to ` : ""}${count(most, "model call")}`;
  return html`<${ui.Card} title=${squad.name}>
    ${squad.description && html`<p>${squad.description}</p>`}
    <p class="muted">${count(squad.agents.length, "agent")} · ${calls}</p>
    <${ui.Scroll} label="The squad's flow"><pre class="tree">${squad.tree}</pre><//>
  <//>`;
}
