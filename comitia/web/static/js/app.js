// Shows the page that the address names, to whoever is signed in.
import { render, useEffect, useRef, useState } from "../vendor/preact.js";
import { currentAddress } from "./address.js";
import { useAction, useApi } from "./api.js";
import { CatalogPage } from "./pages/catalog.js";
import { CostPage } from "./pages/cost.js";
import { InboxPage } from "./pages/inbox.js";
import { LimitsPage } from "./pages/limits.js";
import { MemoryPage } from "./pages/memory/page.js";
import { NewRunPage } from "./pages/new-run.js";
import { RunPage } from "./pages/run/page.js";
import { RunsPage } from "./pages/runs.js";
import { SignIn, useSession } from "./session.js";
import { steadyButtons } from "./steady.js";
import { actsAs, Brand, Empty, Failure, Heading, html } from "./ui.js";

const PAGES = { inbox: InboxPage, runs: RunsPage, new: NewRunPage, catalog: CatalogPage, memory: MemoryPage, cost: CostPage, limits: LimitsPage };
const LINKS = { inbox: "Inbox", runs: "Runs", catalog: "Catalog", memory: "Memory", cost: "Cost", limits: "Limits" };

function App() {
  const { me, error, enter, signOut } = useSession();
  if (me === undefined) return html`<p class="loading" role="status">Loading…</p>`;
  if (me === null) return html`<${SignIn} error=${error} onSignedIn=${enter} />`;
  return html`<${Shell} key=${me.name} me=${me} onSignOut=${signOut} />`;
}

function Shell({ me, onSignOut }) {
  const [{ parts: [name, id, part], filters }, setAddress] = useState(currentAddress);
  useEffect(() => {
    const follow = () => setAddress(currentAddress());
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const page = name || "inbox";
  const waiting = useApi("/approvals?limit=1", { seconds: 5, version: page });
  const leaving = useAction();
  const main = useRef();
  useEffect(() => {
    main.current.focus({ preventScroll: true });
    for (const scroller of [window, main.current]) scroller.scrollTo(0, 0);
  }, [page, id]);
  const Page = page === "runs" && id ? RunPage : Object.hasOwn(PAGES, page) ? PAGES[page] : Missing;
  const pins = Object.entries(me.context).map(([key, value]) => ` · ${key}: ${value}`);
  return html`<div class="shell">
    <header class="sidebar">
      <${Brand} />
      ${actsAs(me, "operator") && html`<a class="button primary" href="#/new">New run</a>`}
      <nav aria-label="Pages">${Object.entries(LINKS).map(([key, label]) => html`
        <a href="#/${key}" aria-current=${key === page ? "page" : undefined}>
          ${label}${key === "inbox" && waiting.data?.total > 0 && html`<span class="count">${waiting.data.total}</span>`}
        </a>`)}
      </nav>
    </header>
    <main ref=${main} tabindex="-1">
      <${Failure} error=${leaving.error} />
      <${Page} key=${`${page}/${id}/${part}`} me=${me} id=${id} part=${part} filters=${filters} onDecided=${waiting.reload} />
    </main>
    <footer class="account">
      <p><strong>${me.name}</strong><br /><span class="muted">${me.role}${pins}</span></p>
      <div class="row">
        <${ThemeButton} />
        <button onClick=${() => leaving.run(onSignOut)}>Sign out</button>
      </div>
    </footer>
  </div>`;
}

const Missing = () => html`<${Heading} title="Not found" />
  <${Empty} title="There is no such page">Go to your <a href="#/inbox">inbox</a>.<//>`;

function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("theme"));
}

function ThemeButton() {
  const [theme, setTheme] = useState(document.documentElement.dataset.theme);
  const next = { auto: "dark", dark: "light", light: "auto" }[theme] ?? "auto";
  const change = () => {
    localStorage.setItem("theme", next);
    applyTheme(next);
    setTheme(next);
  };
  return html`<button onClick=${change}>Theme: ${theme}</button>`;
}

applyTheme(localStorage.getItem("theme") ?? "auto");
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("theme")));
steadyButtons(document.getElementById("app"));
render(html`<${App} />`, document.getElementById("app"));
