// The events and times that a run waits for, and sending it an event.
import { newRequestId, post, useAction } from "../../api.js";
import { useDraft } from "../../drafts.js";
import { clock } from "../../format.js";
import { actsAs, Card, Confirm, Field, html, Notice } from "../../ui.js";
import { jsonFrom } from "../../values/schema.js";

export function Waits({ state, me, onChange }) {
  const events = new Map(state.awaited_events.map((event) => [event.name, event]));
  const [soonest] = state.steps.filter(({ kind, ended_at, details }) => kind === "wait" && !ended_at && !details.event).map(({ details }) => details.until).sort();
  return html`${soonest && html`<${Notice}>A step sleeps until ${clock(soonest)}.<//>`}
    ${[...events.values()].map((event) => html`<${Awaited} key=${event.name} event=${event} address="/runs/${state.run_id}/events" me=${me} onSent=${onChange} />`)}`;
}

function Awaited({ event: { name, until }, address, me, onSent }) {
  const draft = useDraft(`${address}/${name}`);
  const action = useAction();
  const { id, data } = draft.values;
  const send = () => action.run(async () => {
    await post(address, { name, id, data: data?.trim() ? jsonFrom(data, "The data") : undefined });
    draft.discard();
    onSent();
  });
  return html`<${Card} title="Waiting for the event “${name}”" aside=${until && html`<span class="muted">Until ${clock(until)}</span>`}>
    ${id ? html`<${Confirm} label="Send the event" action=${action} onConfirm=${send} onBack=${() => draft.change({ id: null })}>
        <${Field} label="Its data (optional)" hint='JSON, such as {"amount": 40}.'><textarea class="code" rows="2" ...${draft.bind("data")} /><//>
      <//>`
      : html`<p class="muted">Another program usually sends it.</p>
        ${actsAs(me, "operator") && html`<div class="row actions"><button onClick=${() => draft.change({ id: newRequestId() })}>Send it by hand</button></div>`}`}
  <//>`;
}
