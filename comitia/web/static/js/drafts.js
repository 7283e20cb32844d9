// What a person has typed and not yet sent. It outlasts Back, a reload and the end of a session, in this tab.
import { useReducer } from "../vendor/preact.js";
import { parseJson, signedInName } from "./api.js";

const held = new Map();
const withoutFiles = (_, value) => (Array.isArray(value) && value[0] instanceof File ? undefined : value);

function store(key, draft) {
  held.set(key, draft);
  sessionStorage.removeItem(key);
  try {
    if (Object.keys(draft).length) sessionStorage.setItem(key, JSON.stringify(draft, withoutFiles));
  } catch {
    // It is over the browser's quota, so like a chosen file it lasts until the next reload.
  }
}

/** Gives a form's `values`, ways to `change` some and `discard` all, and `bind(name)` for a field's attributes. */
export function useDraft(name) {
  const key = JSON.stringify([signedInName(), name]);
  const [, redraw] = useReducer((count) => count + 1, 0);
  if (!held.has(key)) held.set(key, parseJson(sessionStorage.getItem(key) ?? "{}"));
  const replace = (draft) => {
    store(key, draft);
    redraw();
  };
  const change = (changes) => replace({ ...held.get(key), ...changes });
  const bind = (field) => ({ value: held.get(key)[field] ?? "", onInput: (event) => change({ [field]: event.target.value }) });
  return { values: held.get(key), change, bind, discard: () => replace({}) };
}

export function discardAllDrafts() {
  held.clear();
  sessionStorage.clear();
}
