// A run's steps as a diagram or a timeline, beside the one that is selected.
import { useState } from "../../../vendor/preact.js";
import { Diagram } from "../../diagram.js";
import { between, duration, money, number } from "../../format.js";
import { Card, Choice, html, Scroll, toneOf } from "../../ui.js";
import { Step, titleOf } from "./step.js";

const RECENT_STEPS = 200;
const SIDE_BY_SIDE = ["parallel", "vote"];

/** Groups a step's children into those that ran together. A group begins once all of the one before have ended. */
function wavesOf(parent, children) {
  if (SIDE_BY_SIDE.includes(parent.kind)) return children.length ? [children] : [];
  const waves = [];
  for (const child of children) {
    const hasEnded = (sibling) => sibling.ended_at && between(sibling.ended_at, child.started_at) >= 0;
    if (!waves.length || parent.kind === "pipeline" || waves.at(-1).every(hasEnded)) waves.push([]);
    waves.at(-1).push(child);
  }
  return waves;
}

/** Joins each step to those that came just before it, so that the lines follow the order of the work. */
function edgesOf(steps) {
  const [byParent, paths, edges] = [Map.groupBy(steps, ({ parent }) => parent), new Set(steps.map(({ path }) => path)), []];
  function lastStepsOf(step, before) {
    edges.push(...before.map((from) => ({ from, to: step.path })));
    // Two waves share one crossbar, so only the first of a wave needs a line from each of those before.
    return wavesOf(step, byParent.get(step.path) ?? [])
      .reduce((last, wave) => wave.flatMap((child, index) => lastStepsOf(child, index ? last.slice(0, 1) : last)), [step.path]);
  }
  for (const root of steps.filter(({ parent }) => !paths.has(parent))) lastStepsOf(root, []);
  return edges;
}

function noteOf({ reused, status, kind, details, usage }) {
  const progress = kind === "each" && details.total != null && `${number(details.finished)} of ${number(details.total)}`;
  const standing = details.replaced ? "replaced" : reused ? "reused" : (progress || details.decision || status);
  return [standing, usage.calls > 0 && money(usage.usd)].filter(Boolean).join(" · ");
}

/** The items of a list are not drawn. They have a table, which also chooses the step to show. */
export function Flow({ view: { state, outline, upcoming }, chosen, onSelect, version, texts }) {
  const [mode, setMode] = useState("diagram");
  const steps = outline.filter((step) => step.kind !== "conversation");
  const selected = chosen ?? (steps.findLast((step) => step.kind === "agent") ?? steps[0]).path;
  const nodes = [
    ...steps.map((step) => ({ id: step.path, title: titleOf(step), note: noteOf(step), tone: toneOf(step.status) })),
    ...upcoming.map((stage) => ({ id: stage.path, title: titleOf(stage), note: "not begun", tone: "upcoming" })),
  ];
  const modes = html`<${Choice} label="View" value=${mode} options=${{ diagram: "Diagram", timeline: "Timeline" }} onChange=${setMode} />`;
  return html`<div class="columns even flow">
    <${Card} title="Steps" aside=${modes}>
      ${mode === "diagram" ? html`<${Diagram} label="Steps" nodes=${nodes} edges=${edgesOf([...steps, ...upcoming])} selected=${selected} onSelect=${onSelect} isDownward />`
        : html`<${Timeline} steps=${steps} selected=${selected} onSelect=${onSelect} />`}
      ${outline.length >= RECENT_STEPS && html`<p class="muted">These are the open steps and the last ${RECENT_STEPS}.
        ${" "}<a href="/api/runs/${state.run_id}/transcript" download="transcript.json">Download them all</a>.</p>`}
    <//>
    <${Step} runId=${state.run_id} path=${selected} version=${version} texts=${texts.filter((text) => text.path === selected)} onSelect=${onSelect} />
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
