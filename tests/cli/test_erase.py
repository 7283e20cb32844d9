import re
import shutil
from pathlib import Path

from comitia.testing import call
from tests.leaks import files_holding

EXAMPLE = Path(__file__).parents[2] / "examples" / "private-orders"


def test_the_embedded_stack_keeps_no_masked_and_no_erased_byte(cli, project, model):
    shutil.copytree(EXAMPLE, project, dirs_exist_ok=True)
    Path("squad.yaml").write_text(re.sub(r"(?s)flow:.*", "flow: clerk\n", Path("squad.yaml").read_text()))
    model.script("clerk", call("look_up_order", number="1001"), "It has left for Zanzibar.", "It is packed.")
    cli("run", "squad.yaml", "Zanzibar? I am me@example.com", "--context", "customer=ada")
    cli("run", "squad.yaml", "Timbuktu?", "--context", "customer=bo")
    home = project / "home"
    assert files_holding(home, "@example.com") == []
    assert {name.partition(".")[0] for name in files_holding(home, "Zanzibar")} == {"comitia", "temporal"}

    assert "add --yes" in cli("erase", "--context", "customer=ada", code=2).err
    assert cli("erase", "--context", "customer=ada", "--yes").out.startswith("Erased 1 run")

    assert files_holding(home, "Zanzibar") == []
    assert {name.partition(".")[0] for name in files_holding(home, "Timbuktu")} == {"comitia", "temporal"}
    assert cli("cost", "--json").json["total"]["calls"] == 3
