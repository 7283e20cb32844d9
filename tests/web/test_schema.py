import subprocess
import sys
from pathlib import Path

CONFIG = """
[parameters]
"path.run" = "{run}"
"""


def test_schemathesis_finds_no_server_error(served, tmp_path):
    who = served.issue("fuzzer", "operator", {"case": "fuzzed"}, ["fuzzed"])
    run = served.begin("memo", who=who)
    served.decide(served.gate(run))
    served.ended(run)
    # A real run, so that requests get past the lookup.
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(run=run))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = f"--checks {checks} --phases fuzzing --max-examples 12 --seed 8 --generation-database none"
    result = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *["run", f"{served.url}/openapi.json", *options.split()],
            *["--exclude-operation-id", "follow_run", "--suppress-health-check", "all"],
            *["--request-timeout", "120", "--header", f"Authorization: Bearer {served.secrets[who]}"],
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
