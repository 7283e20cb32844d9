// Numbers, times and names as people read them.

export function money(usd) {
  if (usd == null) return "unknown";
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const maximumFractionDigits = Math.abs(usd) < 0.1 ? 4 : 2;
  return usd.toLocaleString("en-US", { style: "currency", currency: "USD", maximumFractionDigits });
}

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 1 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
export const listed = (names, type = "conjunction") => new Intl.ListFormat("en-GB", { type }).format(names);
export const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const clock = (moment) => new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const size = (bytes) => (bytes < 1000 ? `${bytes} B` : `${number(bytes / 1000)} KB`);
export const shorten = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

export const shortId = (runId) => runId.slice(-12);

/** Says what a budget's caps amount to, as in `$0.50 and 2 calls`. */
export const amounts = ({ usd, calls, tokens }) =>
  listed([usd && money(usd), calls && count(calls, "call"), tokens && count(tokens, "token")].filter(Boolean));

export const tokens = (usage) =>
  usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens +
  usage.cache_write_1h_tokens;

export function duration(seconds) {
  for (const [unit, length] of [["days", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 1.5 * length) return `${Math.round(seconds / length)} ${unit}`;
  }
  return `${Math.max(0, seconds).toFixed(seconds < 10 ? 1 : 0)} s`;
}

export const between = (from, to) => ((to ? new Date(to) : Date.now()) - new Date(from)) / 1000;
export const ago = (moment) => (between(moment) < 90 ? "just now" : `${duration(between(moment))} ago`);
