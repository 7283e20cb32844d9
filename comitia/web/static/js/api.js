// Talks to the HTTP API.
import { useCallback, useEffect, useRef, useState } from "../vendor/preact.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A double holds 15 digits. An order number may have more, and an approver must see the real one.
function keepDigits(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source;
  return isRounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}

export const parseJson = (text) => JSON.parse(text, keepDigits);

let shownName = "";
export const signedInName = () => shownName;
/** Each request says whose name this tab shows, and is refused if the browser's session is now another's. */
export const setSignedInName = (name) => void (shownName = name);

export async function api(path, { method = "GET", body, headers } = {}) {
  const name = shownName;
  let response, text;
  try {
    response = await fetch(`/api${path}`, {
      method,
      headers: { "X-Requested-With": "dashboard", "X-Signed-In-As": encodeURIComponent(name), "Content-Type": "application/json", ...headers },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The server cannot be reached. Check that it is running.");
  }
  const data = text && response.headers.get("content-type")?.includes("json") ? parseJson(text) : null;
  if (response.ok) return data;
  if (response.status === 401 && name && name === shownName) dispatchEvent(new CustomEvent("signed-out", { detail: name }));
  throw new ApiError(response.status, data?.error?.message ?? `The server answered ${response.status}.`);
}

export const post = (path, body, headers) => api(path, { method: "POST", body, headers });

export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return `?${new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null))}`;
}

/**
 * Loads a path, again every `seconds` and whenever `version` changes. A failed refresh keeps the data.
 * With `isSteady` so does a new path, until it has loaded.
 */
export function useApi(path, { seconds, version, isSteady = false } = {}) {
  const [result, setResult] = useState({});
  const load = useRef(() => {});
  useEffect(() => {
    if (!path) return undefined;
    let isCurrent = true, isLoading = false, isStale = false;
    // One request at a time, so that a slow server gets no queue and answers keep their order.
    const refresh = async () => {
      isStale = true;
      if (isLoading) return;
      isLoading = true;
      while (isStale && isCurrent) {
        isStale = false;
        const outcome = await api(path).then((data) => ({ data, error: null }), (error) => ({ error }));
        if (isCurrent) setResult((last) => ({ ...(last.path === path && last), path, ...outcome }));
      }
      isLoading = false;
    };
    load.current = refresh;
    const timer = seconds && setInterval(() => document.hidden || refresh(), seconds * 1000);
    return () => {
      isCurrent = false;
      clearInterval(timer);
    };
  }, [path, seconds]);
  useEffect(() => void load.current(), [path, seconds, version]);
  return { ...((result.path === path || isSteady) && result), reload: useCallback(() => load.current(), []) };
}

/** Runs what a person asked for, and keeps whether it is under way and how it failed. */
export function useAction() {
  const [state, setState] = useState({});
  const isBusy = useRef(false);
  async function run(work) {
    if (isBusy.current) return;
    isBusy.current = true;
    setState({ busy: true });
    setState(await work().then(() => ({}), (error) => ({ error })));
    isBusy.current = false;
  }
  return { ...state, run, reset: () => setState({ busy: isBusy.current }) };
}

/** Names one request, so that sending it again after a lost answer does nothing twice. */
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function uploads(files = []) {
  const read = (file) =>
    new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve({ name: file.name, base64: reader.result.split(",").at(-1) });
      reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
      reader.readAsDataURL(file);
    });
  if (files.reduce((sum, file) => sum + file.size, 0) > 32e6) {
    throw new Error("Together the files are over 32 MB. Send fewer.");
  }
  return Promise.all(files.map(read));
}
