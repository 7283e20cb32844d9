// Turns a model's Markdown into safe HTML that leaves out nothing that the text says.
import DOMPurify from "../../vendor/dompurify.js";
import { Marked } from "../../vendor/marked.js";

const LONGEST = 100_000;
// The parser takes quadratic time on some texts. Those are shown as they are.
const PARSING_MILLISECONDS = 1000;
const LONG_BLANK = /\s{500}/;
const BEFORE_EMPHASIS = /^[\s([{"'“‘«—–]?$/;
// What a tokenizer answers to leave the text to the usual one, or to say that there is no such token here.
const [AS_USUAL, NONE] = [false, undefined];

let deadline = 0;
const inTime = (answer) => () => {
  if (performance.now() > deadline) throw new RangeError("Markdown took too long.");
  return answer;
};

const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

const markdown = new Marked({
  breaks: true,
  // `space` is tried before every block, and `escape` before every span.
  tokenizer: {
    space: inTime(AS_USUAL),
    // HTML, link definitions and backslashes stay visible as the text that they are.
    escape: inTime(NONE),
    html: () => NONE,
    tag: () => NONE,
    def: () => NONE,
    // So do the marks in `20*30*40`, `__init__` and `~5 to ~10`.
    emStrong: (text, _, before = "") => (text[0] === "*" && BEFORE_EMPHASIS.test(before) ? AS_USUAL : NONE),
    del: (text) => (text.startsWith("~~") ? AS_USUAL : NONE),
  },
  renderer: {
    image: ({ text, href }) => `<code>${escaped(`image not loaded: ${text} ${href}`)}</code>`,
    checkbox: ({ raw }) => escaped(raw),
    code: ({ lang, text }) => `<pre>${lang ? `<small>${escaped(lang)}</small>\n` : ""}${escaped(text)}</pre>`,
    link({ raw, href, tokens }) {
      const address = (text) => `<a href="${escaped(href)}">${escaped(text)}</a>`;
      return raw.startsWith("[") ? `${this.parser.parseInline(tokens)} (${address(href)})` : address(raw);
    },
    // A browser would number the items itself, whatever numbers were written.
    listitem({ raw, tokens }) {
      const mark = raw.match(/\d+[.)]|\S/)[0].replace(/[-*]/, "•");
      return `<li><span>${escaped(mark)}</span><div>${this.parser.parse(tokens)}</div></li>`;
    },
  },
});

const ALLOWED = {
  ALLOWED_TAGS: "p br hr h1 h2 h3 h4 h5 h6 ul ol li span div small blockquote pre code em strong del a table thead tbody tr th td".split(" "),
  ALLOWED_ATTR: ["href"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  RETURN_DOM: true,
};

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  // An empty address would lead to the dashboard itself.
  if (node.getAttribute("href") === "") node.removeAttribute("href");
  if (node.hasAttribute("href")) Object.assign(node, { target: "_blank", rel: "noopener noreferrer" });
});

/** Tells whether every character of `text` but Markdown's own marks is in `shown`, in the same order. */
function isWhole(text, shown) {
  let position = 0;
  for (const character of text.replace(/[\s*_~`#>|:=![\]()-]/g, "")) {
    position = shown.indexOf(character, position) + 1;
    if (!position) return false;
  }
  return true;
}

/** Returns null for a text that is better shown as it is. */
export function markdownToHtml(text) {
  if (text.length > LONGEST || LONG_BLANK.test(text)) return null;
  deadline = performance.now() + PARSING_MILLISECONDS;
  try {
    const body = DOMPurify.sanitize(markdown.parse(text), ALLOWED);
    return isWhole(text, body.textContent) ? body.innerHTML : null;
  } catch {
    return null; // Too slow, or nested deeper than the parser's stack.
  }
}
