import shutil

import pytest

from comitia.testing import ScriptedModel
from tests.web.served import POST, Served

# Chromium otherwise calls its maker's servers as it starts.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def served(tmp_path_factory, temporal_address):
    with ScriptedModel() as model:
        model.always("*", "Noted.")
        model.always("writer", POST)
        model.always("editor", {"approved": True, "reason": "Accurate, and in our voice."})
        server = Served(tmp_path_factory.mktemp("web"), temporal_address, model)
        server.start()
        yield server
        server.relay.flowing.set()
        code = server.stop()
        server.relay.shutdown()
        server.store.close()
    log = (server.home / "serve.log").read_text()
    assert code == 0, log
    assert not any(secret in log for secret in [*server.secrets.values(), server.link.split("/")[-1]])


# For a module only, since Playwright's event loop would be in the way of async tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium")
    assert path, "Chromium is not on PATH. Run scripts/install-chromium."
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, served):
    """A page that fails its test if a script throws, the policy is broken, or another site is asked."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(served.url) or faults.append(request.url))
        yield page
    served.relay.flowing.set()
    assert faults == []
