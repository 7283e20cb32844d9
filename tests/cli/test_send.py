from pathlib import Path

ORDER = Path(__file__).parents[2] / "examples/order/squad.yaml"


def test_a_command_leaves_a_flow_at_its_event_and_send_takes_it_on(cli, server, model):
    model.always("*", "chairs")
    waiting = cli("run", ORDER, "Ten chairs", "--id", "order-1", code=4)
    assert "comitia send " in waiting.out
    assert "5/paid" in waiting.out
    assert "is not JSON" in cli("send", "order-1", "paid", "yes", code=2).err
    assert "the run keeps it" in cli("send", "order-1", "payed", code=4).err
    done = cli("send", "order-1", "paid", '{"amount": 20}', "--id", "c1")
    assert ("Delivered 'paid'" in done.err, done.out.strip()) == (True, "Done: Ship chairs chairs")
    assert "came before" in cli("send", "order-1", "paid", "--id", "c1").err
