// A run's steps as a diagram or a timeline, beside the one that is selected.
import { useState } from "../../vendor/preact.js";
import { Diagram } from "../diagram.js";
import { between, duration, money } from "../format.js";
import { Card, Choice, html, Scroll, toneOf } from "../ui.js";
import { Step } from "./run-step.js";

const RECENT_STEPS = 200;

/** Names a step with its round, item or revision, as in `writer 2`. */
function titleOf({ path, parent }) {
  const parts = path.slice(parent ? parent.length + 1 : 0).split("/");
  return [parts.pop().replace(/~(\d+)$/, " (take $1)"), ...parts].join(" ");
}

export function Flow({ view: { state, upcoming }, version, texts }) {
  const [mode, setMode] = useState(matchMedia("(max-width: 52rem)").matches ? "timeline" : "diagram");
  const [chosen, choose] = useState(null);
  const steps = state.steps.filter((step) => step.kind !== "conversation");
  const selected = chosen ?? (steps.findLast((step) => step.kind === "agent") ?? steps[0]).path;
  const nodes = [
    ...steps.map((step) => ({
      id: step.path,
      title: titleOf(step),
      note: [step.reused ? "reused" : (step.details.decision ?? step.status), step.usage.calls > 0 && money(step.usage.usd)].filter(Boolean).join(" · "),
      tone: toneOf(step.status),
    })),
    ...upcoming.map((stage) => ({ id: stage.path, title: titleOf(stage), note: "not begun", tone: "upcoming" })),
  ];
  const edges = [...steps, ...upcoming].filter((step) => step.parent).map((step) => ({ from: step.parent, to: step.path }));
  const modes = html`<${Choice} label="View" value=${mode} options=${{ diagram: "Diagram", timeline: "Timeline" }} onChange=${setMode} />`;
  return html`<div class="columns flow">
    <${Card} title="Steps" aside=${modes}>
      ${mode === "diagram" ? html`<${Diagram} label="Steps" nodes=${nodes} edges=${edges} selected=${selected} onSelect=${choose} isTree />`
        : html`<${Timeline} steps=${steps} selected=${selected} onSelect=${choose} />`}
      ${state.steps.length >= RECENT_STEPS && html`<p class="muted">These are the open steps and the last ${RECENT_STEPS}.
        ${" "}<a href="/api/runs/${state.run_id}/transcript" download="transcript.json">Download them all</a>.</p>`}
    <//>
    <${Step} runId=${state.run_id} path=${selected} title=${nodes.find((node) => node.id === selected)?.title ?? selected}
      version=${version} texts=${texts.filter((text) => text.path === selected)} />
  </div>`;
}

function Timeline({ steps, selected, onSelect }) {
  const start = steps[0].started_at;
  const whole = Math.max(0.001, ...steps.map((step) => between(start, step.ended_at)));
  return html`<${Scroll} label="Timeline"><div class="timeline">${steps.map((step) => {
    const took = between(step.started_at, step.ended_at);
    const place = { left: `${(100 * between(start, step.started_at)) / whole}%`, width: `${(100 * took) / whole}%` };
    return html`<button key=${step.path} aria-pressed=${String(step.path === selected)} onClick=${() => onSelect(step.path)}>
      <span>${titleOf(step)}</span>
      <span class="track"><span class=${toneOf(step.status)} style=${place} title=${step.status} /></span>
      <span class="muted">${duration(took)}</span>
    </button>`;
  })}</div><//>`;
}
