"""A file that a tool returns."""

from hashlib import sha256
from mimetypes import guess_extension
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, SchemaSerializer, core_schema

from comitia.errors import InputError
from comitia.formats.paths import safe_name

_DESCRIPTION = core_schema.typed_dict_schema(
    {
        "name": core_schema.typed_dict_field(core_schema.str_schema()),
        "sha256": core_schema.typed_dict_field(core_schema.str_schema()),
        "bytes": core_schema.typed_dict_field(core_schema.int_schema()),
    }
)


def _dump(file: "File", info: core_schema.SerializationInfo) -> dict[str, Any]:
    if isinstance(info.context, list) and file._content is not None:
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
        self._content: bytes | None = content.encode() if isinstance(content, str) else bytes(content)
        self._facts = {"sha256": sha256(self._content).hexdigest(), "bytes": len(self._content)}

    def __repr__(self) -> str:
        return f"File({self.name!r}, <{self._facts['bytes']:,} bytes>)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.description == other.description

    def __hash__(self) -> int:
        return hash(tuple(self.description.values()))

    @property
    def content(self) -> bytes:
        """The file's bytes. A file that came from an earlier step has only its name and description."""
        if self._content is None:
            raise InputError(
                f"'{self.name}' was passed on without its content. Read it as ctx.files[file.name] in a "
                "tool, or with run.read_file(file.name) in a client."
            )
        return self._content

    @property
    def description(self) -> dict[str, Any]:
        """The JSON that stands for the file in a result."""
        return {"name": self.name, **self._facts}

    @classmethod
    def _described(cls, description: dict[str, Any]) -> "File":
        file = cls(description["name"], b"")
        file._content, file._facts = None, {fact: description[fact] for fact in file._facts}
        return file

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        described = core_schema.no_info_after_validator_function(cls._described, _DESCRIPTION)
        either = core_schema.union_schema([core_schema.is_instance_schema(cls), described])
        return core_schema.json_or_python_schema(described, either, serialization=_AS_JSON)


def unnamed_file(stem: str, media_type: str | None, content: bytes) -> File:
    """Name content that came without a name. Its hash keeps it from replacing other such content."""
    return File(f"{stem}-{sha256(content).hexdigest()[:8]}{guess_extension(media_type or '') or ''}", content)
