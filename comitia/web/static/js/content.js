// Shows what a model or a document wrote. None of it may run, load anything, or hide from a reader.
import { diffWordsWithSpace } from "../vendor/diff.js";
import DOMPurify from "../vendor/dompurify.js";
import { Marked } from "../vendor/marked.js";
import { useMemo } from "../vendor/preact.js";
import { asText } from "./format.js";
import { html } from "./ui.js";

const LONGEST_MARKDOWN = 100_000;
// The parser takes quadratic time on some texts. Those are shown as they are.
const PARSING_MILLISECONDS = 1000;
const LONG_BLANK = /\s{500}/;
let deadline = 0;
function checkDeadline() {
  if (performance.now() > deadline) throw new RangeError("Markdown took too long.");
  return false; // The usual tokenizer goes on.
}

const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

const markdown = new Marked({
  breaks: true,
  // With no tokenizer for tags, HTML stays visible as the text that it is.
  // `space` is tried before every block, and `escape` before every span.
  tokenizer: { html() {}, tag() {}, space: checkDeadline, escape: checkDeadline },
  renderer: {
    image: ({ text, href }) => `<code>${escaped(`image not loaded: ${text} ${href}`)}</code>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS: "p br hr h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong del a table thead tbody tr th td".split(" "),
  ALLOWED_ATTR: ["href", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:|\d+$)/i,
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
};

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  if (node.hasAttribute("href")) Object.assign(node, { target: "_blank", rel: "noopener noreferrer", title: node.href });
});

function rendered(text) {
  if (text.length > LONGEST_MARKDOWN || LONG_BLANK.test(text)) return null;
  deadline = performance.now() + PARSING_MILLISECONDS;
  try {
    return DOMPurify.sanitize(markdown.parse(text), ALLOWED);
  } catch {
    return null; // Too slow, or nested deeper than the parser's stack.
  }
}

// Characters that take no space or reorder their neighbours would make "exact" a lie.
const INVISIBLE = /[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const revealed = (text) => text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export const Exact = ({ value }) => html`<pre class="exact">${revealed(asText(value))}</pre>`;

export function Markdown({ text }) {
  const safe = useMemo(() => rendered(text), [text]);
  if (safe === null) return html`<${Exact} value=${text} />`;
  return html`<div class="prose" dangerouslySetInnerHTML=${{ __html: safe }} />`;
}

/** Text as Markdown, the fields of an object one under another, and anything else as JSON. */
export function Value({ value, depth = 0 }) {
  if (typeof value === "string") return html`<${Markdown} text=${value} />`;
  const isObject = value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
  if (!isObject || depth > 1 || !Object.keys(value).length) return html`<${Exact} value=${value} />`;
  return html`<dl class="pairs">${Object.entries(value).map(([name, item]) => html`
    <dt>${name}</dt><dd><${Value} value=${item} depth=${depth + 1} /></dd>`)}</dl>`;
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
