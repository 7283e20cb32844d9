import { useRef, useState } from "../../vendor/preact.js";
import { parseJson, post, uploads, useAction, useApi } from "../api.js";
import { count } from "../format.js";
import * as ui from "../ui.js";

const { html, Field } = ui;
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function NewRunPage({ me }) {
  const squads = useApi("/squads");
  return html`<${ui.Heading} title="New run" lead="Choose a squad, and tell it what you need." />
    <${ui.Loaded} from=${squads}>${({ items, rehearsals_only }) => {
      if (!ui.actsAs(me, "operator")) return html`<${ui.Empty} title="Only operators start runs">Ask for an operator's token.<//>`;
      if (!items.length) {
        return html`<${ui.Empty} title="This server has no squads">Name them when you start it: <code>comitia serve FILES</code>.<//>`;
      }
      return html`<${Form} squads=${items} rehearsalsOnly=${rehearsals_only} />`;
    }}<//>`;
}

function jsonFrom(data, name) {
  try {
    return data.get(name).trim() ? parseJson(data.get(name)) : undefined;
  } catch (error) {
    throw new Error(`The ${name} is not valid JSON: ${error.message}`);
  }
}

function Form({ squads, rehearsalsOnly }) {
  const [squad, setSquad] = useState(squads[0]);
  const action = useAction();
  // Sending the same form again, after a lost answer, must not start a second run.
  const key = useRef(newKey());
  const start = (data) => action.run(async () => {
    const body = {
      squad: squad.name,
      task: data.get("task").replaceAll("\r\n", "\n"),
      files: await uploads(data.getAll("files")),
      input: jsonFrom(data, "input"),
      context: jsonFrom(data, "context"),
      budget: ui.budgetFrom(data),
      rehearse: rehearsalsOnly || data.has("rehearse"),
    };
    location.hash = `#/runs/${(await post("/runs", body, { "Idempotency-Key": key.current })).run_id}`;
  });
  const { least_calls: least, most_calls: most } = squad;
  const calls = most === null ? `at least ${count(least, "model call")}` : `${least < most ? `${least} to ` : ""}${count(most, "model call")}`;
  return html`<div class="columns">
    <form class="card" onSubmit=${ui.submitted(start)} onInput=${() => (key.current = newKey())}>
      <${Field} label="Squad">
        <select onChange=${(event) => setSquad(squads[event.target.selectedIndex])}>
          ${squads.map(({ name }) => html`<option>${name}</option>`)}
        </select>
      <//>
      <${Field} label="Briefing"><textarea name="task" rows="7" required placeholder="What should the squad do, and for whom?" /><//>
      <${Field} label="Files" hint="Agents see PDFs, images and text. Tools can read any file."><input name="files" type="file" multiple /><//>
      <fieldset><legend>Budget</legend><${ui.BudgetFields} usual=${squad.budget} />
        <small>A cap that you leave blank stays as the squad has it.</small>
      </fieldset>
      <details><summary>Data and context</summary><div class="stack">
        <${Field} label="Input" hint="JSON for the first step."><textarea name="input" rows="3" /><//>
        <${Field} label="Context" hint='Trusted values that no model sees, such as {"customer": "42"}.'><textarea name="context" rows="2" /><//>
      </div></details>
      ${rehearsalsOnly ? html`<${ui.Notice} tone="warn">This server has no key for Claude, so the run will be a rehearsal with placeholder replies.<//>`
        : html`<label class="check"><input name="rehearse" type="checkbox" />Rehearse with placeholder replies, at no cost</label>`}
      <${ui.Failure} error=${action.error} />
      <div class="row actions"><button class="primary" disabled=${action.busy}>${action.busy ? "Starting…" : "Start run"}</button></div>
    </form>
    <${ui.Card} title=${squad.name}>
      ${squad.description && html`<p>${squad.description}</p>`}
      <p class="muted">${count(squad.agents.length, "agent")} · ${calls}</p>
      <${ui.Scroll} label="The squad's flow"><pre class="tree">${squad.tree}</pre><//>
    <//>
  </div>`;
}
