import base64
import json
import re

import httpx
import pytest

from comitia.store.access import tokens

PUBLIC = {"health", "sign_in"}
NEEDS = {
    "approver": {"decide", "answer_question", "approve_entry"},
    "operator": {
        "start_run",
        "check_start",
        "resume_run",
        "export_run",
        "cancel_run",
        "steer_run",
        "pause_run",
        "unpause_run",
        "send_event",
        "send_message",
        "add_documents",
        "replace_document",
        "remove_document",
        "retire_entry",
        "retire_version",
        "erase",
        "set_limit",
        "remove_limit",
    },
}


@pytest.fixture(scope="module")
def routes(served):
    paths = httpx.get(f"{served.url}/openapi.json").json()["paths"]
    return {
        operation["operationId"]: (method.upper(), path.removeprefix("/api"))
        for path, operations in paths.items()
        for method, operation in operations.items()
    }


def filled(path, run="none", gate="none"):
    return path.format(run=run, id=gate, name="memo.html", squad="memo", version=1)


def code_of(response):
    assert response.json().keys() == {"error"}
    assert response.json()["error"].keys() == {"code", "message"}
    return response.status_code, response.json()["error"]["code"]


@pytest.mark.parametrize("who", [None, *tokens.ROLES])
def test_every_route_asks_for_its_role(served, routes, who):
    assert PUBLIC | NEEDS["approver"] | NEEDS["operator"] < routes.keys()
    for name, (method, path) in routes.items():
        status = served.ask(method, filled(path), who, json={} if method == "POST" else None).status_code
        needed = next((role for role, names in NEEDS.items() if name in names), "viewer")
        if name in PUBLIC or (who and tokens.ROLES.index(who) >= tokens.ROLES.index(needed)):
            assert status in (200, 204, 404, 422), name
        else:
            assert status == (403 if who else 401), name


def test_a_pinned_token_reaches_only_its_own_on_every_route(served, routes):
    acme, rival = (served.issue(name, "operator", {"tenant": name}, [name]) for name in ("acme", "rival"))
    run = served.begin("memo", "Acme's secret", acme)
    gate = served.gate(run)
    assert [item["run_id"] for item in served.get("/approvals", acme)["items"]] == [run]
    assert served.get("/approvals", rival, mine=False) == {"items": [], "total": 0}
    served.decide(gate, who=acme).raise_for_status()
    workflow_id = served.ended(run)["workflow_id"]

    for name, (method, path) in routes.items():
        for alias in (run, run[:12], workflow_id) if "{run}" in path else ():
            address = filled(path, alias, gate.split("/")[-1]) + "?path=pipeline"
            assert code_of(served.ask(method, address, rival)) == (404, "not_found"), name
            assert method == "POST" or served.ask(method, address, acme).status_code in (200, 422), name
    assert served.ask("GET", f"/approvals/{gate.split('/')[-1]}", rival).status_code == 404
    assert [item["context"] for item in served.get("/runs", acme)["items"]] == [{"tenant": "acme"}]
    assert served.get("/runs", rival)["items"] == served.get("/impact", rival)["squads"] == []
    assert [served.get("/cost", who)["total"]["calls"] for who in (acme, rival)] == [1, 0]
    for path in ("/runs", "/approvals", "/cost", "/impact"):
        assert served.ask("GET", f"{path}?context=tenant=acme", rival).status_code == 403
    posing = {"squad": "memo", "task": "x", "context": {"tenant": "acme"}}
    assert served.ask("POST", "/runs", rival, json=posing).status_code == 403

    served.learn("acme-flow", "acme")
    served.learn("shared-flow", "")
    assert [[e["id"] for e in served.get("/catalog", who)] for who in (acme, rival)] == [["acme-flow"], []]
    for method, path in (
        routes[name] for name in ("list_versions", "approve_entry", "retire_entry", "retire_version")
    ):
        assert served.ask(method, filled(path, gate="acme-flow"), rival).status_code == 404
    assert served.ask("POST", "/catalog/acme-flow/versions/1/approve", acme).json()["approved_by"] == "acme"

    file = {"name": "price.md", "base64": base64.b64encode(b"The launch price is 40 dollars.").decode()}
    adding, asking = {"namespace": "acme", "files": [file]}, {"namespace": "acme", "query": "price"}
    assert served.ask("POST", "/memory/documents", acme, json=adding).json()["added"] == ["price.md"]
    assert "40 dollars" in served.get("/memory/search", acme, **asking)["hits"][0]["text"]
    assert "40 dollars" in served.ask("POST", "/memory/recall", acme, json=asking).json()["text"]
    assert served.get("/memory/namespaces", rival) == []
    for path, body in (("documents", adding), ("recall", asking), ("search", None), ("graph", None)):
        refused = served.ask("POST" if body else "GET", f"/memory/{path}", rival, json=body, params=asking)
        assert refused.status_code == 403
    one = {"namespace": "acme", "id": "price.md"}
    for method, path in (
        ("GET", "documents"),
        ("GET", "document"),
        ("PUT", "document"),
        ("DELETE", "document"),
    ):
        body = one | {"text": "Free."} if method == "PUT" else None
        assert served.ask(method, f"/memory/{path}", rival, json=body, params=one).status_code == 403
    both = asking | {"namespace": ["acme", "rival"]}
    assert served.ask("GET", "/memory/search", acme, params=both).status_code == 403
    assert served.ask("POST", "/memory/recall", acme, json=both).status_code == 403


def test_a_link_works_once_and_its_session_resists_other_sites(served):
    with served.store.writing() as db:
        code = tokens.new_link(db, "operator")
    assert served.ask("GET", "/me", None, {"Authorization": f"Bearer {code}"}).status_code == 401
    with httpx.Client(base_url=f"{served.url}/api") as browser:
        cookie = browser.post("/sign-in", json={"token": code}).headers["set-cookie"].lower()
        assert "httponly" in cookie and "samesite=strict" in cookie
        assert browser.post("/sign-in", json={"token": code}).status_code == 401
        assert browser.get("/me").json()["name"] == "operator"
        ours = {"X-Requested-With": "test"}
        for headers in ({}, ours | {"Origin": "http://127.0.0.1:1"}, ours | {"Sec-Fetch-Site": "same-site"}):
            assert code_of(browser.post("/sign-out", headers=headers)) == (403, "forbidden")
        assert code_of(browser.get("/me", headers={"Host": "rebound.test"})) == (400, "bad_request")
        stolen = {"Cookie": "; ".join(f"{k}={v}" for k, v in browser.cookies.items())}
        assert served.ask("GET", "/me", None, stolen).status_code == 200
        assert browser.post("/sign-out", headers=ours).status_code == 204
    assert served.ask("GET", "/me", None, stolen).status_code == 401


def test_the_token_command_issues_hashed_tokens_and_revokes_open_streams(served):
    issued = served.command("token", "issue", "Zoë", "--role", "approver", "--context", "team=x", "--json")
    served.secrets["Zoë"] = secret = json.loads(issued.stdout)["token"]
    assert served.get("/me", "Zoë")["context"] == {"team": "x"}
    assert not any(secret.encode() in file.read_bytes() for file in served.home.glob("comitia.db*"))
    assert served.command("token", "issue", "Zoë").returncode == 2
    stream = served.events(served.begin("board", context={"team": "x"}), who="Zoë")
    next(stream)
    assert served.command("token", "revoke", "Zoë").returncode == 0
    assert served.ask("GET", "/me", "Zoë").status_code == 401
    assert "end" not in [kind for _, kind, _ in stream]


@pytest.mark.parametrize(
    ("method", "path", "content", "expected"),
    [
        ("GET", "/nothing", None, (404, "not_found")),
        ("DELETE", "/runs", None, (405, "method_not_allowed")),
        ("GET", "/runs?limit=0", None, (422, "invalid")),
        ("GET", "/runs/a%00b", None, (400, "bad_request")),
        ("POST", "/runs", b"{", (422, "invalid")),
        ("POST", "/runs", b'{"squad": "nobody", "task": "x"}', (404, "not_found")),
        ("POST", "/runs", b'{"squad": {"name": "mine", "flow": "pay_back"}, "task": "x"}', (422, "invalid")),
        ("POST", "/runs", b'{"squad": "memo", "task": "x", "input": NaN}', (422, "invalid")),
        ("POST", "/runs", b'{"squad": "memo", "task": "x", "budget": {"usd": -1}}', (422, "invalid")),
        ("POST", "/runs", b'{"input": %s}' % (b"[" * 200 + b"]" * 200), (422, "invalid")),
        ("POST", "/sign-in", b" " * 2_000_001, (413, "too_large")),
        ("POST", "/sign-in", [b" " * 1_000_001] * 2, (413, "too_large")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_have_one_shape(served, method, path, content, expected):
    response = served.ask(method, path, headers={"Content-Type": "application/json"}, content=content)
    assert code_of(response) == expected


def test_the_page_runs_only_its_own_files(served):
    response = httpx.get(served.url)
    assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
    assert response.headers["referrer-policy"] == "no-referrer"
    assert re.findall("<script[^>]*>", response.text) == ['<script type="module" src="/static/js/app.js">']
