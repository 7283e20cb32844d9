// Who is signed in. All tabs share one session, so a tab never takes on another name without asking.
import { useEffect, useState } from "../vendor/preact.js";
import { currentAddress } from "./address.js";
import { api, post, setSignedInName, useAction } from "./api.js";
import { discardAllDrafts } from "./drafts.js";
import { Brand, Failure, Field, Heading, html, submitted } from "./ui.js";

/** Takes a sign-in link's code out of the address bar and the history. */
function takeLinkCode() {
  const [page, code] = currentAddress().parts;
  if (page !== "sign-in") return null;
  history.replaceState(null, "", "#/inbox");
  return code;
}

/** `me` is undefined until the server has said, and null when the person must sign in, for the reason in `error`. */
export function useSession() {
  const [session, setSession] = useState({});
  const enter = (me, error) => {
    setSignedInName(me?.name ?? "");
    setSession({ me, error });
  };
  useEffect(() => {
    function arrive(isFirst) {
      const token = takeLinkCode();
      if (!token && !isFirst) return;
      enter(undefined);
      (token ? post("/sign-in", { token }) : api("/me"))
        .then(enter, (error) => enter(null, (token || error.status !== 401) && error));
    }
    arrive(true);
    addEventListener("hashchange", () => arrive(false));
    addEventListener("signed-out", ({ detail: name }) =>
      enter(null, new Error(`You are no longer signed in as ${name}. What you had not sent is kept for you in this tab.`)));
  }, []);
  async function signOut() {
    await post("/sign-out");
    discardAllDrafts();
    enter(null);
  }
  return { ...session, enter, signOut };
}

export function SignIn({ error, onSignedIn }) {
  const action = useAction();
  const [other, setOther] = useState(null);
  useEffect(() => {
    const look = () => api("/me").then(setOther, () => setOther(null));
    look();
    addEventListener("focus", look);
    return () => removeEventListener("focus", look);
  }, []);
  const signIn = (data) => action.run(async () => onSignedIn(await post("/sign-in", { token: data.get("token") })));
  return html`<main class="sign-in"><${Brand} /><form class="card" onSubmit=${submitted(signIn)}>
    <${Heading} title="Sign in" lead="Open your sign-in link, or paste your token." />
    <${Failure} error=${action.error || error} />
    <${Field} label="Token"><input name="token" type="password" autocomplete="current-password" required /><//>
    <button class="primary" disabled=${action.busy}>Sign in</button>
    <p class="muted">Whoever runs this server can make you one with <code>comitia token issue</code>.</p>
    ${other && html`<p>This browser is signed in as <strong>${other.name}</strong>.</p>
      <div class="row actions"><button type="button" onClick=${() => onSignedIn(other)}>Continue as ${other.name}</button></div>`}
  </form></main>`;
}
