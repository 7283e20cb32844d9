import base64


def upload(name, content):
    return {"name": name, "base64": base64.b64encode(content).decode()}


def test_documents_are_listed_read_replaced_and_removed_by_id(served):
    space = {"namespace": "manuals"}
    served.ask("POST", "/memory/documents", json=space | {"files": [upload("docs/a b.md", b"Old.")]})
    served.ask("POST", "/memory/documents", json=space | {"id": "/../odd?#", "text": "Odd."})
    assert [found["id"] for found in served.get("/memory/documents", **space, limit=1)] == ["/../odd?#"]
    [listed] = served.get("/memory/documents", **space, after="/../odd?#")
    one = space | {"id": listed["id"]}

    replaced = served.ask("PUT", "/memory/document", json=one | {"file": upload("new.html", b"<p>New.")})
    assert replaced.json()["added"] == ["docs/a b.md"]
    assert served.get("/memory/document", **one)["text"] == "New."
    assert served.ask("PUT", "/memory/document", json=one).status_code == 422
    hits = served.get("/memory/search", namespace=["absent", "manuals"], query="new")["hits"]
    assert (hits[0]["namespace"], hits[0]["text"]) == ("manuals", "New.")

    for folder in ("docs", "."):
        assert served.ask("DELETE", "/memory/document", params=space | {"id": folder}).status_code == 404
    assert served.ask("DELETE", "/memory/document", params=one).json()["removed"] == ["docs/a b.md"]
    assert served.ask("GET", "/memory/document", params=one).status_code == 404
