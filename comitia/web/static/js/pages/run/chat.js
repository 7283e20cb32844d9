// The conversation of a run and of those that it resumes.
import { useLayoutEffect, useRef, useState } from "../../../vendor/preact.js";
import { newRequestId, parseJson, post, query, useAction, useApi } from "../../api.js";
import { useDraft } from "../../drafts.js";
import * as ui from "../../ui.js";
import { Plain, Value } from "../../values/content.js";
import { Writing } from "./step.js";

const { html, Notice } = ui;

export function Chat({ view: { state, resumes }, latest, me, texts, onChange }) {
  const [before, setBefore] = useState(null);
  const older = useApi(before && `/runs/${state.run_id}/conversation${query({ before })}`).data;
  const { messages, earlier } = older ?? latest;
  const writing = older ? [] : texts.filter((text) => text.reply_to);
  const isAwaited = latest.is_open && latest.messages.some(({ status }) => status === "waiting");
  const [gate] = state.pending_approvals;
  const log = useRef();
  useLayoutEffect(() => log.current.scrollTo(0, log.current.scrollHeight), [messages.length, before, writing[0]?.text]);
  return html`<${ui.Card} title="Chat" aside=${html`<div class="row small">
      ${earlier && html`<button onClick=${() => setBefore(earlier)}>Earlier messages</button>`}
      ${before && html`<button onClick=${() => setBefore(null)}>Latest messages</button>`}
    </div>`}>
    <div class="stack chat" role="log" aria-label="Messages" tabindex="0" ref=${log}>
      ${messages.map((message) => html`<${Said} key=${`${message.number} ${message.role}`} ...${message} />`)}
      <${Writing} texts=${writing} />
    </div>
    ${isAwaited && (gate ? html`<${Notice} tone="warn">The reply waits for a person to settle this, below: ${gate.prompt}<//>`
      : !writing.length && html`<p class="muted" role="status">${state.paused ? "The reply waits until the run is unpaused." : "A reply is on its way…"}</p>`)}
    ${latest.is_open ? ui.actsAs(me, "operator") && html`<${Box} address="/runs/${state.run_id}/messages" onSent=${onChange} />`
      : html`<p class="muted">${resumes.length ? "The conversation goes on in the latest run." : "This run takes no more messages."}</p>`}
  <//>`;
}

function Said({ role, text, is_json, by, agent, status, stop_reason, error }) {
  if (role === "user") {
    return text && html`<div class="turn mine"><h3>${by ?? "User"}</h3><${Plain} text=${text} />
      ${status === "unanswered" && html`<p class="muted">This got no reply.</p>`}</div>`;
  }
  if (stop_reason === "blocked") return html`<div class="turn assistant"><h3>A guard</h3><${Plain} text=${text} /></div>`;
  if (status === "failed") {
    return html`<${Notice} tone="warn">${agent ?? "The agent"} could not reply. ${error?.message ?? (stop_reason && `${ui.stopWords(stop_reason)}.`)}<//>`;
  }
  return html`<div class="turn assistant"><h3>${agent ?? "Reply"}</h3><${Value} value=${is_json ? parseJson(text) : text} /></div>`;
}

function Box({ address, onSent }) {
  const draft = useDraft(address);
  const action = useAction();
  const { text = "", id, isEnding } = draft.values;
  const send = (body) => action.run(async () => {
    await post(address, { ...body, wait: false });
    draft.discard();
    onSent();
  });
  if (isEnding) {
    return html`<${ui.Confirm} label="Yes, end it" tone="danger" action=${action} onConfirm=${() => send({ end: true })} onBack=${() => draft.change({ isEnding: false })}>
      <p>End the conversation? The run then moves on, and takes no more messages.${text && " What you have typed is not sent."}</p>
    <//>`;
  }
  const sendOnEnter = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  };
  return html`<form class="stack" onSubmit=${ui.submitted(() => send({ text, id }))}>
    <${ui.Field} label="Your message" hint="Ctrl+Enter sends it.">
      <textarea rows="2" required readonly=${action.busy} value=${text} onKeyDown=${sendOnEnter}
        onInput=${(event) => draft.change({ text: event.target.value, id: newRequestId() })} />
    <//>
    <${ui.Failure} error=${action.error} />
    <div class="row actions">
      <button class="primary">Send</button>
      <button type="button" onClick=${() => draft.change({ isEnding: true })}>End the conversation</button>
    </div>
  </form>`;
}
