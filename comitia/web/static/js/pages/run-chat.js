// The conversation with an interactive swarm.
import { post, useAction, useApi } from "../api.js";
import { Markdown, Value } from "../content.js";
import { actsAs, Card, Failure, Field, html, Loaded, submitted } from "../ui.js";
import { Writing } from "./run-step.js";

export function Chat({ view: { state, task }, me, version, texts }) {
  const path = `/runs/${state.run_id}/messages`;
  const exchanges = useApi(path, { version });
  const action = useAction();
  const send = (body, form) => action.run(async () => {
    await post(path, body);
    form?.reset();
    exchanges.reload();
  });
  const isOpen = state.steps.some((step) => step.kind === "swarm" && !step.ended_at);
  return html`<${Card} title="Chat">
    <div class="stack chat" role="log"><${Loaded} from=${exchanges}>${(all) => all.map(({ number, text, agent, status, reply }) => html`
      ${(text || number === 1) && html`<div class="turn mine"><h3>User</h3><${Markdown} text=${text ?? task} /></div>`}
      ${reply !== null && html`<div class="turn assistant"><h3>${agent}</h3><${Value} value=${reply} /></div>`}
      ${["failed", "stopped", "cancelled"].includes(status) && html`<p class="muted">${agent} did not finish its answer (${status}).</p>`}`)}
    <//></div>
    <${Writing} texts=${texts} />
    <${Failure} error=${action.error} />
    ${isOpen && actsAs(me, "operator") && html`<form class="stack" onSubmit=${submitted((data, form) => send({ text: data.get("text") }, form))}>
      <${Field} label="Your message"><textarea name="text" rows="2" required readonly=${action.busy} /><//>
      <div class="row actions">
        <button class="primary" disabled=${action.busy}>${action.busy ? "Waiting for the reply…" : "Send"}</button>
        <button type="button" disabled=${action.busy} onClick=${() => send({ end: true })}>End the conversation</button>
      </div>
    </form>`}
  <//>`;
}
