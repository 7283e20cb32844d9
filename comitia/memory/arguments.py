"""Check the arguments that `Memory`'s methods share."""

from collections.abc import Sequence

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.formats.text import one_spelling
from comitia.memory.types import DocumentInfo, Metadata, Query

MAX_K = 1000
MAX_NAMESPACES = 16
_QUERY_CHARACTERS = 2000

Namespaces = str | Sequence[str]


def checked_namespace(namespace: object) -> str:
    if not isinstance(namespace, str) or not (name := one_spelling(namespace).strip()) or len(name) > 200:
        raise InputError("A namespace needs a name of 1 to 200 characters, such as 'brand'.")
    return name


def checked_namespaces(given: Namespaces) -> list[str]:
    names = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not 1 <= len(names) <= MAX_NAMESPACES:
        raise InputError(f"There are {len(names)} namespaces to search. Name from 1 to {MAX_NAMESPACES}.")
    return list(dict.fromkeys(map(checked_namespace, names)))


def no_such_document(id: str, namespace: str, stored: Sequence[DocumentInfo]) -> NotFoundError:
    known = [found.id for found in stored if found.id.endswith(f"/{id}")] or [found.id for found in stored]
    return NotFoundError(f"There is no document '{id}' in '{namespace}'. {did_you_mean(id, known)}")


def checked_question(query: str) -> str:
    if not (text := one_spelling(query).strip()):
        raise InputError("The query is blank. Say what to search for.")
    return text[:_QUERY_CHARACTERS]


def checked_query(text: str, namespaces: Namespaces, k: int, where: Metadata | None) -> Query:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k is {k}. Give a number from 1 to {MAX_K}.")
    return Query(
        text=checked_question(text), namespaces=checked_namespaces(namespaces), k=k, where=where or {}
    )
