// The address after `#`, which holds the page and its filters, so that Back and a copied link both work.
import { query } from "./api.js";

export function currentAddress() {
  const [path, search] = location.hash.slice(2).split(/\?(.*)/s);
  return { parts: path.split("/"), filters: Object.fromEntries(new URLSearchParams(search)) };
}

export const pageLink = (path, filters) => `#/${path}${query(filters)}`.replace(/\?$/, "");

/** Changes some of this page's filters. An empty one is removed. With `replace`, Back skips the change. */
export function setFilters(changes, { replace = false } = {}) {
  const { parts, filters } = currentAddress();
  history[replace ? "replaceState" : "pushState"](null, "", pageLink(parts.join("/"), { ...filters, ...changes }));
  dispatchEvent(new Event("hashchange"));
}
