"""Typed views of content blocks leave the stored JSON as it is."""

from comitia.protocol.messages import Block, StoredMessage, TextBlock, ToolResultBlock, ToolUseBlock
from comitia.protocol.payload import digest, to_json

CONTENT = [
    {"citations": [{"url": "u"}], "text": "Zażółć", "type": "text"},
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"b": 1, "a": 2}, "new": None},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    {"type": "hologram", "text": "Not words."},
    {"type": "text"},
]


def test_unknown_types_and_fields_survive_reading():
    before = to_json(CONTENT), digest("parent", "assistant", CONTENT)
    message = StoredMessage("parent", "assistant", CONTENT)
    assert [type(block) for block in message.blocks] == [
        TextBlock,
        ToolUseBlock,
        ToolResultBlock,
        Block,
        Block,
    ]
    assert message.blocks[1].is_server and message.blocks[2].is_server
    assert message.texts == ["Zażółć"]
    assert (to_json([block.raw for block in message.blocks]), message.hash) == before
