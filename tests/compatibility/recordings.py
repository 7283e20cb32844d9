"""Reads, writes and compares recordings."""

import gzip
import json
import re
from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
VERSIONS = sorted(RECORDED.iterdir())


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, data):
    path.write_text(json.dumps(data, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_history(path, history):
    # Identities and stack traces tell of the machine that recorded them.
    text = re.sub(r"\d+@[\w.-]+", "worker", json.dumps(history.to_json_dict()))
    text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', text)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def differences(now, then, place=""):
    """List what was lost or changed. A later version may add keys to a mapping, and nothing else."""
    if isinstance(then, dict) and isinstance(now, dict):
        found = [f"{place}/{key} is lost" for key in then if key not in now]
        pairs = [(key, now[key], value) for key, value in then.items() if key in now]
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        found, pairs = [], zip(range(len(now)), now, then, strict=True)
    else:
        return [] if now == then else [f"{place} was {then!r}, and is now {now!r}"]
    return found + [line for key, new, old in pairs for line in differences(new, old, f"{place}/{key}")]
