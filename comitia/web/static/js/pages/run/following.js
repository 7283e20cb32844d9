// Follows an open run. A browser has six connections to a server for all its tabs, and a stream holds one.
// So only the tab that was last opened or used has a stream, and the others look every two seconds.
import { useEffect, useState } from "../../../vendor/preact.js";

const LOOK_SECONDS = 2;
// This covers a proxy that cuts the stream for good, and changes that make no event.
const LOOK_SECONDS_WITH_STREAM = 10;
const CHANGES = ["status", "step", "approval", "call", "refusal", "intervention", "message", "end", "open", "error"];

function useTurnToStream(isWanted) {
  const [hasTurn, setTurn] = useState(false);
  useEffect(() => {
    if (!isWanted) return undefined;
    const [tabs, listening] = [new BroadcastChannel("stream"), new AbortController()];
    tabs.onmessage = () => setTurn(false);
    const claim = () => {
      if (!document.hidden) tabs.postMessage("mine");
      setTurn(!document.hidden);
    };
    for (const kind of ["focus", "pointerdown", "keydown", "visibilitychange"]) addEventListener(kind, claim, { signal: listening.signal });
    claim();
    return () => {
      listening.abort();
      tabs.close();
    };
  }, [isWanted]);
  return isWanted && hasTurn;
}

/** `id` is null unless the run is open. `version` grows whenever the run may have changed, and `texts` holds the replies that are being written. */
export function useFollowing(id) {
  const isOpen = id !== null;
  const [version, setVersion] = useState(0);
  const [texts, setTexts] = useState({});
  const isStreaming = useTurnToStream(isOpen);
  const look = () => setVersion((last) => last + 1);
  useEffect(() => {
    if (!isOpen) return undefined;
    const timer = setInterval(() => document.hidden || look(), 1000 * (isStreaming ? LOOK_SECONDS_WITH_STREAM : LOOK_SECONDS));
    return () => {
      clearInterval(timer);
      look();
    };
  }, [isOpen, isStreaming]);
  useEffect(() => {
    if (!isStreaming) return undefined;
    const source = new EventSource(`/api/runs/${id}/events`);
    let timer;
    const changed = () => {
      timer ??= setTimeout(() => {
        timer = null;
        look();
      }, 200);
    };
    const on = (kind, handle) => source.addEventListener(kind, (event) => handle(event.data && JSON.parse(event.data)));
    for (const kind of CHANGES) on(kind, changed);
    on("open", () => setTexts({}));
    on("end", () => source.close());
    on("text", (piece) => setTexts((all) => ({ ...all, [piece.stream]: { ...piece, text: (all[piece.stream]?.text ?? "") + piece.text } })));
    on("text_end", ({ stream }) => setTexts(({ [stream]: _, ...rest }) => rest));
    return () => {
      source.close();
      setTexts({});
    };
  }, [id, isStreaming]);
  return { version, look, texts: Object.values(texts) };
}
