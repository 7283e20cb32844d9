import { useRef, useState } from "../../vendor/preact.js";
import { query, useApi } from "../api.js";
import { addressOf, Approval } from "../approval.js";
import { Choice, Empty, Heading, html, Loaded } from "../ui.js";

const PAGE = 20;

export function InboxPage({ me, onDecided }) {
  const [whose, setWhose] = useState("mine");
  return html`<${Heading} title="Inbox" lead="What waits for a decision, oldest first.">
      <${Choice} label="Whose" value=${whose} options=${{ mine: "For me", all: "For anyone" }} onChange=${setWhose} />
    <//>
    <${Waiting} key=${whose} me=${me} mine=${whose === "mine"} onDecided=${onDecided} />`;
}

function Waiting({ me, mine, onDecided }) {
  const [limit, setLimit] = useState(PAGE);
  const inbox = useApi(`/approvals${query({ mine, limit })}`, { seconds: 3 });
  // A card keeps its place once decided, so that another never slides under a finger.
  const seen = useRef(new Map()).current;
  const decided = () => {
    inbox.reload();
    onDecided();
  };
  return html`<${Loaded} from=${inbox}>${({ items, total }) => {
    for (const gate of items) seen.set(addressOf(gate), gate);
    const listed = new Set(items.map(addressOf));
    if (!seen.size) return html`<${Empty} title="Nothing waits for you">When a run needs a decision, it appears here.<//>`;
    return html`<div class="stack">
      ${[...seen].map(([key, gate]) => html`<${Entry} key=${key} gate=${gate} isListed=${listed.has(key)} me=${me} onDecided=${decided} />`)}
      ${total > items.length && html`<div class="row">
        <span class="muted">${total - items.length} more are waiting.</span>
        ${limit < 200 && html`<button onClick=${() => setLimit(limit + PAGE)}>Show more</button>`}
      </div>`}
    </div>`;
  }}<//>`;
}

function Entry({ gate, isListed, ...rest }) {
  const ending = useApi(isListed ? null : addressOf(gate));
  return html`<${Approval} gate=${ending.data ?? gate} ...${rest} />`;
}
