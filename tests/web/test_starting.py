import base64


def csv_file(text):
    return {"name": "orders.csv", "base64": base64.b64encode(text.encode("utf-8-sig")).decode()}


def test_a_squad_starts_on_a_csv_and_its_run_is_found(served):
    [orders] = [squad for squad in served.get("/squads")["items"] if squad["name"] == "orders"]
    assert orders["input"]["items"]["required"] == ["sku", "quantity"]
    wrong = {"input_file": csv_file("sku;quantity\r\n007;2\r\n008;two\r\n")}
    for path, more in (("/squads/orders/check", {}), ("/runs", {"squad": "orders", "task": "Pack"})):
        refused = served.ask("POST", path, json=wrong | more)
        assert refused.status_code == 422
        assert refused.json()["error"]["problems"] == [
            {"location": ["input", 1, "quantity"], "message": "This should be a whole number, not 'two'."},
            {"location": ["context", "customer"], "message": "This is required. Add it."},
        ]
    shop = served.issue("shop", "operator", {"customer": "Łódź Ltd"})
    right = {"input_file": csv_file("sku,quantity\n" + "SKU-007,2\n" * 2)}
    rows = [{"sku": "SKU-007", "quantity": 2}] * 2
    checked = served.ask("POST", "/squads/orders/check", shop, json=right).json()
    assert checked == {"input": rows, "items": 2, "context": {"customer": "Łódź Ltd"}}
    run = served.begin("orders", "Pack the kettles", shop, **right)
    served.ended(run)

    [found] = served.get("/runs", q="KETTLE lodz sku-007", month="this", ok=True)["items"]
    assert served.get(f"/runs/{found['short_id']}")["input"] == rows
    assert served.get("/runs", q="kettle lodz", month="last")["items"] == []
    assert served.get("/run-filters", shop) == {"squads": ["orders"], "context": {"customer": ["Łódź Ltd"]}}
    cost = served.get("/cost", shop, month="this", time_zone="Asia/Tokyo", by=["month", "definition"])
    assert cost["overall"]["calls"] == 2 and cost["by"]["definition"][0]["key"] == found["definition"]
    assert served.ask("GET", "/cost", params={"time_zone": "../x"}).status_code == 422


def test_a_link_leads_to_the_port_in_use(served):
    assert served.command("token", "link", "viewer").stdout.startswith(f"{served.url}/#/sign-in/")


def test_a_what_if_and_an_export_over_http(served):
    run = served.begin("orders", input=[{"sku": "a", "quantity": 1}], context={"customer": "what-if"})
    served.ended(run)
    wrong = served.ask("POST", f"/runs/{run}/resume", json={"outputs": {"pcker": "Boxed"}})
    assert wrong.status_code == 422 and "does not name one step" in wrong.text
    body = {"dry": True, "outputs": {"packer": "Boxed"}}
    dry = served.ask("POST", f"/runs/{run}/resume", json=body).raise_for_status().json()["run_id"]
    assert served.ended(dry)["dry"] and served.get(f"/runs/{dry}/result")["output"][0]["output"] == "Boxed"
    assert "dry-run" in served.ask("GET", f"/runs/{dry}/output").headers["content-disposition"]
    assert served.get(f"/runs/{run}/export")["result"]["output"][0]["output"] == "Noted."
    [group] = served.get("/definitions", context="customer=what-if")
    assert (group["squad"], group["runs"]) == ("orders", 1), "A dry run does not count."
