"""A file that a tool returns."""

from hashlib import sha256
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import SchemaSerializer, core_schema

from comitia.formats.paths import safe_name

_DESCRIPTION = core_schema.typed_dict_schema(
    {
        "name": core_schema.typed_dict_field(core_schema.str_schema()),
        "sha256": core_schema.typed_dict_field(core_schema.str_schema()),
        "bytes": core_schema.typed_dict_field(core_schema.int_schema()),
    }
)


def _dump(file: "File", info: core_schema.SerializationInfo) -> dict[str, Any]:
    if isinstance(info.context, list):
        info.context.append(file)
    return file.description


_AS_JSON = core_schema.plain_serializer_function_ser_schema(_dump, info_arg=True, return_schema=_DESCRIPTION)


class File:
    """A file for a tool to return: alone, in a list with text, or anywhere else in its result.

    It is saved with the run's files, and a model is shown it if it is an image, a PDF or short text. In the
    result's JSON it is `{name, sha256, bytes}`.

    Args:
        name: It can have folders. A later file of the same name replaces this one.
        content: Bytes, or text to save as UTF-8.
    """

    # Pydantic dumps a file by its description, and adds it to the dump's context if that is a list.
    __pydantic_serializer__ = SchemaSerializer(core_schema.any_schema(serialization=_AS_JSON))

    def __init__(self, name: str, content: str | bytes) -> None:
        if not isinstance(content, str | bytes | bytearray | memoryview):
            raise TypeError(
                f"The content of '{name}' is a {type(content).__name__}. Give bytes or text, such as "
                "path.read_bytes() or buffer.getvalue()."
            )
        self.name = safe_name(name)
        self.content = content.encode() if isinstance(content, str) else bytes(content)

    def __repr__(self) -> str:
        return f"File({self.name!r}, <{len(self.content):,} bytes>)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.name, self.content) == (other.name, other.content)

    def __hash__(self) -> int:
        return hash((self.name, self.content))

    @property
    def description(self) -> dict[str, Any]:
        """The JSON that stands for the file in a result."""
        return {"name": self.name, "sha256": sha256(self.content).hexdigest(), "bytes": len(self.content)}

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        # The description is valid too, because a step's output is checked again as JSON.
        either = core_schema.union_schema([core_schema.is_instance_schema(cls), _DESCRIPTION])
        dump = core_schema.plain_serializer_function_ser_schema(
            lambda file: file, return_schema=core_schema.any_schema()
        )
        return core_schema.json_or_python_schema(_DESCRIPTION, either, serialization=dump)


def unnamed_file(stem: str, media_type: str | None, content: bytes) -> File:
    """Name content that came without a name. Its hash keeps it from replacing other such content."""
    from mimetypes import guess_extension

    return File(f"{stem}-{sha256(content).hexdigest()[:8]}{guess_extension(media_type or '') or ''}", content)
