import { api, useAction, useApi } from "../api.js";
import { useDraft } from "../drafts.js";
import { TIME_ZONE } from "../filters.js";
import { amounts, clock, count, listed, money, number, percent, words } from "../format.js";
import * as ui from "../ui.js";

const { html, Card, Field } = ui;
const PERIODS = ["hour", "day", "week", "month", "year"];
const NEARLY_FULL = 0.8;

const addressOf = (name) => `/limits/${encodeURIComponent(name)}`;
const keyOf = (by) => by?.replace(/^context\./, "");

export function LimitsPage({ me }) {
  const limits = useApi("/limits", { seconds: 5 });
  const draft = useDraft("new limit");
  const mayChange = ui.actsAs(me, "operator") && !Object.keys(me.context).length;
  return html`<${ui.Heading} title="Limits" lead="Caps that hold across runs. A run that meets one stops, and can be resumed once there is room.">
      ${mayChange && html`<button onClick=${() => draft.change({ mode: "edit" })}>Add a limit</button>`}
    <//>
    <${ui.Loaded} from=${limits}>${(all) => html`
      ${draft.values.mode && html`<${Card} title="A new limit"><${Settings} draft=${draft} taken=${all.map(({ name }) => name)} onSaved=${limits.reload} /><//>`}
      ${all.map((limit) => html`<${Limit} key=${limit.name} limit=${limit} mayChange=${mayChange} onChange=${limits.reload} />`)}
      ${!all.length && html`<${ui.Empty} title="There are no limits">Each run has only its own budget.<//>`}`}
    <//>`;
}

/** Warns of each limit that is nearly or wholly used. */
export const FullLimits = () => useApi("/limits").data?.filter(({ pots }) => pots[0]?.share >= NEARLY_FULL).map(({ name, pots: [{ share, value }] }) =>
  html`<${ui.Notice} tone="warn">${percent(share)} of the limit <a href="#/limits">${name}</a> is used${value && ` by ${value}`}.<//>`);

function ruleOf(limit) {
  const { at_once, per, time_zone, by, where, model, replaces, resets_at } = limit;
  const caps = [Object.keys(ui.CAPS).some((cap) => limit[cap] !== null) && `${amounts(limit) || "Nothing"} ${per ? `per ${per}` : "in all"}`, at_once && `${count(at_once, "call")} at once`];
  const conditions = Object.entries({ ...where, ...(model && { "the model": model }) }).map(([name, value]) => `${name} is ${value}`);
  return [
    `${listed(caps.filter(Boolean))}${by ? `, for each ${keyOf(by)}` : ""}${conditions.length ? `, where ${listed(conditions)}` : ""}.`,
    replaces.length > 0 && `It takes the place of ${listed(replaces)}.`,
    resets_at && `It follows the calendar of ${time_zone}, and starts afresh on ${clock(resets_at)}.`,
  ].filter(Boolean).join(" ");
}

function Limit({ limit, mayChange, onChange }) {
  const draft = useDraft(addressOf(limit.name));
  const action = useAction();
  const remove = () => action.run(async () => {
    await api(addressOf(limit.name), { method: "DELETE" });
    draft.discard();
    onChange();
  });
  const columns = [
    [words(keyOf(limit.by) ?? "runs"), (pot) => (pot.is_erased ? "Erased" : (pot.value ?? (limit.by ? "Not given" : "All"))), "cell"],
    ["Spent", (pot) => money(pot.used.usd), "number"],
    ["Calls", (pot) => number(pot.used.calls), limit.calls === null ? "number optional" : "number"],
    ["Tokens", (pot) => number(pot.used.tokens), limit.tokens === null ? "number optional" : "number"],
    ["In flight", (pot) => number(pot.in_flight), limit.at_once === null ? "number optional" : "number"],
    ["Used", (pot) => html`<${ui.Badge} tone=${pot.share >= NEARLY_FULL ? "warn" : "plain"}>${percent(pot.share)}<//>`, "number"],
  ];
  const { mode } = draft.values;
  return html`<${Card} title=${limit.name}>
    <p>${ruleOf(limit)}</p>
    ${limit.pots.length ? html`<${ui.Table} label="Use of ${limit.name}" columns=${columns} rows=${limit.pots} />` : html`<p class="muted">None of it is used.</p>`}
    ${limit.more_pots > 0 && html`<p class="muted">${number(limit.more_pots)} more have used less.</p>`}
    ${mode === "edit" && html`<${Settings} limit=${limit} draft=${draft} onSaved=${onChange} />`}
    ${mode === "remove" && html`<${ui.Confirm} label="Yes, remove it" tone="danger" action=${action} onConfirm=${remove} onBack=${draft.discard}>
      <p>Remove the limit ${limit.name}? It will no longer hold any run back, and its count of what was used is lost.</p>
    <//>`}
    ${!mode && mayChange && html`<div class="row actions">
      <button onClick=${() => draft.change({ ...Object.fromEntries(["at_once", ...Object.keys(ui.CAPS)].map((cap) => [cap, limit[cap]?.toString()])), ...draft.values, mode: "edit" })}>Change</button>
      <button onClick=${() => draft.change({ mode: "remove" })}>Remove</button>
    </div>`}
  <//>`;
}

/** A new limit, or new caps for one that exists, which keeps its other settings. */
function Settings({ limit, draft, taken = [], onSaved }) {
  const action = useAction();
  const { name, per = "month", by, at_once } = draft.values;
  const save = () => action.run(async () => {
    if (taken.includes(name)) throw new Error(`There is already a limit called ${name}. Change that one, or choose another name.`);
    const budget = ui.budgetFrom(draft.values);
    const scope = !limit && { ...(budget && per && { per, time_zone: TIME_ZONE }), by: by?.trim() ? `context.${keyOf(by.trim())}` : null };
    const caps = { usd: null, calls: null, tokens: null, ...budget, at_once: at_once ? Number(at_once) : null };
    await api(addressOf(limit?.name ?? name), { method: "PUT", body: { ...scope, ...caps } });
    draft.discard();
    onSaved();
  });
  return html`<${ui.Confirm} label="Save the limit" action=${action} onConfirm=${save} onBack=${() => draft.change({ mode: null })}>
    ${!limit && html`<${Field} label="Name"><input required ...${draft.bind("name")} /><//>`}
    <${ui.BudgetFields} draft=${draft} />
    <div class="fields">
      <${Field} label="Calls at once"><input type="number" min="1" ...${draft.bind("at_once")} /><//>
      ${!limit && html`<${Field} label="Per">
          <${ui.Select} value=${per} options=${[...PERIODS.map((each) => [each, words(each)]), ["", "All time"]]} onChange=${(to) => draft.change({ per: to })} />
        <//>
        <${Field} label="For each"><input placeholder="tenant" ...${draft.bind("by")} /><//>`}
    </div>
    ${!limit && html`<small>“For each” names a value of the runs' context, and gives every customer the whole cap. Left blank, all runs share it.</small>`}
  <//>`;
}
