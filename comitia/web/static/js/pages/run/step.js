// One step: what it was told, what it said and did, and what it cost.
import { query, useApi } from "../../api.js";
import { clock, count, money, number, tokens, words } from "../../format.js";
import { Badge, Card, html, Loaded, Notice, Status, stopWords, Table } from "../../ui.js";
import { Exact, Markdown, Sources, Value } from "../../values/content.js";

const attemptColumns = (isReserved) => [
  ["Attempt", (call) => call.attempt],
  ["Result", (call) => html`<${Status} status=${call.state} /> ${call.error}`, "wide"],
  ["Tokens", (call) => (isReserved(call) ? "–" : number(tokens(call.usage))), "number"],
  ["Cost", (call) => (isReserved(call) ? `${money(call.usage.usd)} set aside` : `${call.estimated ? "at most " : ""}${money(call.usage.usd)}`), "number"],
];

export const Writing = ({ texts }) => texts.map(({ stream, agent, text }) =>
  html`<div key=${stream} class="turn writing"><h3>${agent} is writing</h3><${Markdown} text=${text} /></div>`);

/** Names a step with its round, item or revision, as in `writer 2`. */
export function titleOf({ path, parent }) {
  const parts = path.slice(parent ? parent.length + 1 : 0).split("/");
  return [parts.pop().replace(/~(\d+)$/, " (take $1)"), ...parts].join(" ");
}

export function Step({ runId, path, version, texts, onSelect }) {
  const loaded = useApi(`/runs/${runId}/step${query({ path })}`, { version });
  return html`<${Card} title=${loaded.data ? titleOf(loaded.data.step) : "Step"} aside=${loaded.data && html`<${Status} status=${loaded.data.step.status} />`}>
    <${Writing} texts=${texts} />
    <${Loaded} from=${loaded}>${({ step, calls, tool_calls, conversations, children }) => {
      const { recalled, memory_warnings, model, ...notes } = step.details;
      if (notes.until) notes.until = clock(notes.until);
      if (notes.waiting_for) notes.waiting_for = notes.waiting_for.model;
      const isReserved = (call) => call.state === "sent" && !step.ended_at && calls.findLast(({ call_id }) => call_id === call.call_id) === call;
      const failures = calls.filter((call) => call.state === "failed").length;
      const facts = [model, count(step.usage.calls, "call"), money(step.usage.usd), step.reused && "reused from an earlier run"];
      return html`
        <p class="muted">${facts.filter(Boolean).join(" · ")}</p>
        ${step.error && html`<${Notice} tone="bad">${step.error.message}<//>`}
        ${step.status === "stopped" && html`<${Notice} tone="warn">${stopWords(step.details.decision ?? step.stop_reason ?? "stopped")}.<//>`}
        ${memory_warnings?.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}
        ${step.output !== null && !(step.kind === "each" && children.length) && html`<${Output} value=${step.output} />`}
        <${Sources} sources=${step.sources} />
        ${Object.keys(notes).length > 0 && html`<dl class="pairs">${Object.entries(notes).map(([name, value]) =>
          html`<dt>${words(name)}</dt><dd>${Array.isArray(value) && value.every((item) => typeof item === "string") ? value.join(", ") : html`<${Value} value=${value} isData />`}</dd>`)}</dl>`}
        ${children.length > 0 && step.kind !== "each" && html`<div class="row small" role="group" aria-label="Its steps">
          ${children.filter(({ kind }) => kind !== "conversation").map((child) => html`<button onClick=${() => onSelect(child.path)}>${titleOf(child)}</button>`)}
        </div>`}
        ${recalled?.length > 0 && html`<details open><summary>Recalled sources (${recalled.length})</summary><ol class="list">
          ${recalled.map((source) => html`<li><strong>${source.document}</strong><p class="muted">${source.excerpt}</p></li>`)}
        </ol></details>`}
        ${conversations.map((messages) => html`<details><summary>Conversation (${count(messages.length - 1, "turn")})</summary>
          <div class="stack">${messages.map((message) => html`<${Turn} ...${message} agent=${step.name} />`)}</div></details>`)}
        ${tool_calls.map((call) => html`<details><summary>Tool: ${call.tool} (${call.stand_in ? `not run, with a ${call.stand_in} result` : `${call.is_error ? "failed" : call.state}, ${count(call.attempts, "attempt")}`})</summary>
          <div class="stack"><${Value} value=${{ given: call.arguments, result: call.result?.result ?? call.result }} isData /></div></details>`)}
        ${calls.length > 0 && html`<details open=${failures > 0}>
          <summary>Model attempts (${calls.length}${failures > 0 && `, ${failures} failed`})</summary>
          <${Table} label="Attempts" columns=${attemptColumns(isReserved)} rows=${calls} /></details>`}`;
    }}<//>
  <//>`;
}

function Output({ value }) {
  const isVerdict = typeof value.approved === "boolean" && "reason" in value && Object.keys(value).length === 2;
  return html`<div class="subject" tabindex="0" role="group" aria-label="The step's output">
    ${isVerdict && html`<p><${Badge} tone=${value.approved ? "good" : "warn"}>${value.approved ? "Accepted" : "Objected"}<//></p>`}
    <${Value} value=${isVerdict ? value.reason : value} />
  </div>`;
}

function Turn({ role, content, agent }) {
  if (role === "system") return html`<div class="turn"><h3>Instructions</h3><${Exact} value=${content.system} /></div>`;
  const show = (block) => {
    if (block.type === "text") return role === "user" ? html`<${Exact} value=${block.text} />` : html`<${Markdown} text=${block.text} />`;
    const label = { tool_use: `Calls ${block.name}`, tool_result: block.is_error ? "Tool error" : "Tool result", file: `File: ${block.name}` };
    if (block.type === "tool_result" && Array.isArray(block.content)) return html`<p class="muted">${label.tool_result}</p>${block.content.map(show)}`;
    const body = block.input ?? block.content ?? block.thinking;
    return html`<p class="muted">${label[block.type] ?? words(block.type)}</p>${body && html`<${Exact} value=${body} />`}`;
  };
  return html`<div class="turn ${role}"><h3>${role === "user" ? "Given" : agent}</h3>${content.map(show)}</div>`;
}
