"""Files in and out: a run's input, its attachments and its deliverables."""

from comitia.formats.attachments import InspectedFile, inspect_attachment
from comitia.formats.deliverables import render_file, to_csv
from comitia.formats.inputs import read_input
from comitia.formats.paths import safe_name, write_files
from comitia.formats.text import decode_text, terminal_text

__all__ = [
    "InspectedFile",
    "decode_text",
    "inspect_attachment",
    "read_input",
    "render_file",
    "safe_name",
    "terminal_text",
    "to_csv",
    "write_files",
]
