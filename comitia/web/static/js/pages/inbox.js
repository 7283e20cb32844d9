import { useState } from "../../vendor/preact.js";
import { setFilters } from "../address.js";
import { query, useApi } from "../api.js";
import { GateCard, useKeptGates } from "../gates/card.js";
import { addressOf } from "../gates/decide.js";
import { Choice, Empty, Heading, html, Loaded } from "../ui.js";

const PAGE = 20;
const MOST = 200;

export function InboxPage({ id, part, filters: { whose = "mine" }, ...rest }) {
  if (id) return html`<${Linked} address=${addressOf({ run_id: id, id: part })} ...${rest} />`;
  return html`<${Heading} title="Inbox" lead="What waits for a decision or an answer, oldest first.">
      <${Choice} label="Whose" value=${whose} options=${{ mine: "For me", all: "For anyone" }} onChange=${(to) => setFilters({ whose: to })} />
    <//>
    <${Waiting} key=${whose} mine=${whose !== "all"} ...${rest} />`;
}

/** The one card that a notification links to. */
const Linked = ({ address, ...rest }) => html`
  <${Heading} title="Inbox" lead="The request that your link names."><a class="button" href="#/inbox">See all that waits</a><//>
  <${Loaded} from=${useApi(address, { seconds: 3 })}>${(gate) => html`<${GateCard} gate=${gate} ...${rest} />`}<//>`;

function Waiting({ me, mine, onDecided }) {
  const [limit, setLimit] = useState(PAGE);
  const inbox = useApi(`/approvals${query({ mine, limit })}`, { seconds: 3, isSteady: true });
  const kept = useKeptGates(inbox.data?.items ?? []);
  const decided = () => {
    inbox.reload();
    onDecided();
  };
  return html`<${Loaded} from=${inbox}>${({ items, total }) => (kept.length ? html`<div class="stack">
      ${kept.map((card) => html`<${GateCard} ...${card} me=${me} onDecided=${decided} />`)}
      ${total > items.length && html`<div class="row">
        <span class="muted">${total - items.length} more are waiting.</span>
        ${limit < MOST && html`<button onClick=${() => setLimit(limit + PAGE)}>Show more</button>`}
      </div>`}
    </div>` : html`<${Empty} title="Nothing waits for you">When a run needs a decision, it appears here.<//>`)}<//>`;
}
