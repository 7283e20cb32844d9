// Shows what a person, a model or a document wrote. None of it may run, load anything, or hide from a reader.
import { diffWordsWithSpace } from "../../vendor/diff.js";
import { useMemo, useState } from "../../vendor/preact.js";
import { asText, isRecord } from "../format.js";
import { html, Pager, Table } from "../ui.js";
import { markdownToHtml } from "./markdown.js";

const ROWS = 100;
const MOST_COLUMNS = 12;
const DEEPEST = 6;

// Characters that take no space or reorder their neighbours would make "exact" a lie.
const INVISIBLE = /[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const revealed = (text) => text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export const Exact = ({ value }) => html`<pre class="exact">${revealed(asText(value))}</pre>`;

/** For all that a model did not write: messages, briefings and documents. */
export const Plain = ({ text }) => html`<p class="text">${revealed(text)}</p>`;

export function Markdown({ text }) {
  const safe = useMemo(() => markdownToHtml(revealed(text)), [text]);
  if (safe === null) return html`<${Exact} value=${text} />`;
  return html`<div class="prose" dangerouslySetInnerHTML=${{ __html: safe }} />`;
}

/** Records as their fields, and lists of them as tables. With `isData`, no text in it is read as Markdown. */
export function Value({ value, isData = false, depth = 0 }) {
  const below = (part, asData = isData) => html`<${Value} value=${part} isData=${asData} depth=${depth + 1} />`;
  if (value === undefined) return null;
  if (value === null) return html`<span class="muted">none</span>`;
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (typeof value === "string") {
    if (!value) return html`<span class="muted">empty</span>`;
    return html`<${isData || (depth && !value.includes("\n")) ? Plain : Markdown} text=${value} />`;
  }
  if (!Array.isArray(value) && !isRecord(value)) return html`<span class="figure">${asText(value)}</span>`;
  if (!Object.keys(value).length) return html`<span class="muted">empty</span>`;
  if (depth > DEEPEST) return html`<${Exact} value=${value} />`;
  if (Array.isArray(value)) return html`<${List} items=${value} show=${below} />`;
  return html`<dl class="pairs">${Object.entries(value).map(([name, part]) => html`<dt>${revealed(name)}</dt><dd>${below(part)}</dd>`)}</dl>`;
}

export const fieldOf = (record, name) => (isRecord(record) && Object.hasOwn(record, name) ? record[name] : undefined);

/** Returns the fields that would head a table of these values, or null if they would make a poor one. */
export function columnNames(values) {
  const names = values.every(isRecord) ? [...new Set(values.flatMap(Object.keys))] : [];
  return names.length && names.length <= MOST_COLUMNS ? names : null;
}

function List({ items, show }) {
  const [chosen, setOffset] = useState(0);
  const offset = chosen < items.length ? chosen : 0;
  const rows = items.slice(offset, offset + ROWS);
  const columns = columnNames(rows)?.map((name) => [revealed(name), (row) => show(fieldOf(row, name), true), "cell"]);
  return html`<div class="stack">
    ${columns ? html`<${Table} label="Rows" columns=${columns} rows=${rows} stacks />`
      : html`<ol class="entries" start=${offset + 1}>${rows.map((item) => html`<li>${show(item)}</li>`)}</ol>`}
    <${Pager} offset=${offset} step=${ROWS} total=${items.length} onChange=${setOffset} />
  </div>`;
}

const WEB_ADDRESS = /^https?:\/\//i;

/** The web pages behind an output. A page chooses its own title, so the link shows the address itself. */
export const Sources = ({ sources }) => sources?.length > 0 && html`<details open>
  <summary>Sources (${sources.length})</summary>
  <ol class="list sources">${sources.map(({ url, title, quotes }) => html`<li>
    <strong>${revealed(title)}</strong>
    <p>${WEB_ADDRESS.test(url) ? html`<a href=${url} target="_blank" rel="noopener noreferrer">${revealed(url)}</a>` : revealed(url)}</p>
    ${quotes.map((quote) => html`<p class="muted">${revealed(quote)}</p>`)}
  </li>`)}</ol>
</details>`;

export function Changes({ before, after }) {
  const [old, current] = [before, after].map((value) => revealed(asText(value)));
  const parts = useMemo(() => diffWordsWithSpace(old, current, { timeout: 500 }), [old, current]);
  if (old === current) return html`<p class="muted">Nothing changed.</p>`;
  const shown = parts ?? [{ removed: true, value: old }, { added: true, value: current }];
  return html`<div class="changes">${shown.map(({ added, removed, value }) =>
    added ? html`<ins>${value}</ins>` : removed ? html`<del>${value}</del>` : value)}</div>`;
}
