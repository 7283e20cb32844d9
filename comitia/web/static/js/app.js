// Signs in, and shows the page that the address names.
import { render, useEffect, useRef, useState } from "../vendor/preact.js";
import { api, post, useAction, useApi } from "./api.js";
import { CatalogPage } from "./pages/catalog.js";
import { CostPage } from "./pages/cost.js";
import { InboxPage } from "./pages/inbox.js";
import { MemoryPage } from "./pages/memory.js";
import { NewRunPage } from "./pages/new-run.js";
import { RunPage } from "./pages/run.js";
import { RunsPage } from "./pages/runs.js";
import { actsAs, Empty, Failure, Field, Heading, html, submitted } from "./ui.js";

const PAGES = { inbox: InboxPage, runs: RunsPage, new: NewRunPage, catalog: CatalogPage, memory: MemoryPage, cost: CostPage };
const LINKS = { inbox: "Inbox", runs: "Runs", catalog: "Catalog", memory: "Memory", cost: "Cost" };
const Brand = () => html`<span class="brand"><img src="/static/logo.svg" alt="" width="26" height="26" />Comitia</span>`;
const address = () => location.hash.slice(2).split("/");

/** Takes a sign-in link's code out of the address bar and the history. */
function takeLinkCode() {
  const [page, code] = address();
  if (page !== "sign-in") return null;
  history.replaceState(null, "", "#/inbox");
  return code;
}

function App() {
  const [{ me, error }, setSession] = useState({});
  const [route, setRoute] = useState(address());
  useEffect(() => {
    async function arrive(isFirst) {
      const token = takeLinkCode();
      setRoute(address());
      if (!token && !isFirst) return;
      const refusal = token && (await post("/sign-in", { token }).then(() => null, (failure) => failure));
      setSession(await api("/me").then((found) => ({ me: found }),
        (failure) => ({ me: null, error: refusal || (failure.status !== 401 && failure) })));
    }
    arrive(true);
    addEventListener("hashchange", () => arrive(false));
    addEventListener("signed-out", () => setSession((last) => (last.me ? { me: null, error: new Error("Your session has ended.") } : last)));
  }, []);
  if (me === undefined) return html`<p class="loading" role="status">Loading…</p>`;
  if (me === null) return html`<${SignIn} error=${error} onSignedIn=${(found) => setSession({ me: found })} />`;
  return html`<${Shell} key=${me.name} me=${me} route=${route} onSignedOut=${() => setSession({ me: null })} />`;
}

function SignIn({ error, onSignedIn }) {
  const action = useAction();
  const signIn = (data) => action.run(async () => onSignedIn(await post("/sign-in", { token: data.get("token") })));
  return html`<main class="sign-in"><${Brand} /><form class="card" onSubmit=${submitted(signIn)}>
    <${Heading} title="Sign in" lead="Open your sign-in link, or paste your token." />
    <${Failure} error=${action.error || error} />
    <${Field} label="Token"><input name="token" type="password" autocomplete="current-password" required /><//>
    <button class="primary" disabled=${action.busy}>Sign in</button>
    <p class="muted">Whoever runs this server can make you one with <code>comitia token issue</code>.</p>
  </form></main>`;
}

function Shell({ me, route: [name, id], onSignedOut }) {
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
      <${Page} key=${`${page}/${id}`} me=${me} id=${id} onDecided=${waiting.reload} />
    </main>
    <footer class="account">
      <p><strong>${me.name}</strong><br /><span class="muted">${me.role}${pins}</span></p>
      <div class="row">
        <${ThemeButton} />
        <button onClick=${() => leaving.run(() => post("/sign-out").then(onSignedOut))}>Sign out</button>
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
render(html`<${App} />`, document.getElementById("app"));
