import logging

import pytest

from comitia import Squad, tool
from comitia.logs import configure_logging


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_tools_line_has_its_trace_id_and_stays_one_line(format, project, comitia, capsys):
    @tool
    def shout(value: str | None) -> str:
        """Write a line."""
        logging.getLogger("shop").info("first\nsecond\x1b[2J")
        return "done"

    configure_logging(format)
    result = comitia.run(Squad(name="logs", flow=shout), "Log", input="x")
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "second" in line]
    assert result.trace_id in line
    assert "first" in line
    assert "\x1b" not in line
