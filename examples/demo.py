"""`make demo`: a squad recalls the brand's guidelines, writes a post and waits for your approval."""

import sys
from importlib.util import find_spec
from pathlib import Path

from comitia.cli import invoke
from comitia.cli.output import ExitCode, note
from comitia.cli.session import has_key

EXAMPLES = Path(__file__).parent
TASK = "Announce our new product"


def main() -> int:
    squad = EXAMPLES / "launch-post.yaml"
    if find_spec("qdrant_edge"):
        squad = EXAMPLES / "brand" / "squad.yaml"
        note("Indexing the brand's guidelines. The first time, this downloads two small models.", "bold")
        if invoke(["memory", "add", str(squad.with_name("guidelines")), "--namespace", "brand"]):
            squad = EXAMPLES / "launch-post.yaml"
    if squad.parent == EXAMPLES:
        note("Memory is not available here, so the demo runs a squad without it.", "yellow")
    if has_key():
        note("Running on Claude, within the squad's budget.", "bold")
    else:
        note("ANTHROPIC_API_KEY is not set, so this is a rehearsal: the replies are placeholders.", "bold")
    code = invoke(["run", str(squad), TASK, *([] if has_key() else ["--rehearse"])])
    # Leaving the approval for later, or rejecting the post, is the demo working as it should.
    return 0 if code in (ExitCode.WAITING, ExitCode.NOT_OK) else code


if __name__ == "__main__":
    sys.exit(main())
