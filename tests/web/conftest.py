import shutil
from contextlib import contextmanager

import pytest

from comitia.testing import ScriptedModel
from tests.web.browsing import NOTE_IGNORED_CLICKS
from tests.web.served import POST, Served
from tests.web.tls_proxy import HOST

# Chromium otherwise calls its maker's servers as it starts.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(request, *, is_deployed):
    home = request.getfixturevalue("tmp_path_factory").mktemp("web")
    database_url = request.getfixturevalue("postgres").new_database() if is_deployed else None
    with ScriptedModel() as model:
        model.always("*", "Noted.")
        model.always("writer", POST)
        model.always("editor", {"approved": True, "reason": "Accurate, and in our voice."})
        server = Served(home, request.getfixturevalue("temporal_address"), model, database_url)
        server.start()
        yield server
        server.relay.flowing.set()
        code = server.stop()
        server.relay.shutdown()
        server.store.close()
        if server.proxy:
            server.proxy.close()
    log = (server.home / "serve.log").read_text()
    assert code == 0, log
    assert not any(secret in log for secret in [*server.secrets.values(), server.link.split("/")[-1]])


@pytest.fixture(scope="session")
def served(request):
    with serving(request, is_deployed=request.config.getoption("--deployed")) as server:
        yield server


@pytest.fixture
def deployed(request):
    with serving(request, is_deployed=True) as server:
        yield server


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
    """Its test fails if, in any tab, a script throws, the policy is broken or another site is asked."""
    faults, ours = [], ("http://127.0.0.1:", f"https://{HOST}:")
    options = {"viewport": {"width": 1440, "height": 900}, "ignore_https_errors": True, "timezone_id": "UTC"}
    with browser.new_context(**options) as context:
        context.set_default_timeout(60_000)
        context.add_init_script(NOTE_IGNORED_CLICKS)
        context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        yield context.new_page()
    served.relay.flowing.set()
    assert faults == []
