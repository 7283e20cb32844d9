"""A flow's Python function, with what was declared about it."""

import inspect
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from types import CodeType
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from comitia.squad.base import Location, Member, Problem
from comitia.squad.tools.signatures import layers_of, signature_of

R = TypeVar("R", covariant=True)


class FlowFunction(Member, Generic[R]):
    """What `@flow` makes of a function. It fits wherever a node does, and calling it calls the function.

    Attributes:
        uses: The nodes that it may run.
        members: The agents, teams, tools, flows and output models that were given as objects in `uses`.
        timeout: How long its own code may run between two awaits.
        version: A hash of its code. While that stays the same, a resume reuses a finished flow whole.
    """

    def __init__(
        self,
        function: Callable[..., Coroutine[Any, Any, R]],
        *,
        name: str,
        description: str | None,
        uses: tuple[Any, ...],
        members: tuple[Any, ...],
        timeout: timedelta,
    ) -> None:
        self.function = self.__wrapped__ = function
        self.name, self.description, self.timeout = name, description, timeout
        self.uses, self.members = uses, members
        self._signature = signature_of(function)
        self._source = [layer for layer in layers_of(function) if inspect.isfunction(layer)][-1]
        self.file, self.line = self._source.__code__.co_filename, self._source.__code__.co_firstlineno
        self.version = self._version()
        self._models: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()

    def __call__(self, *arguments: Any, **keywords: Any) -> Coroutine[Any, Any, R]:
        return self.function(*arguments, **keywords)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The function's open parameters: the run, and then the input."""
        return list(self._signature.parameters.values())

    @cached_property
    def takes(self) -> Any:
        """The type of the input, or `Any` if the annotation does not tell."""
        return self._type(self.parameters[1].annotation) if len(self.parameters) > 1 else Any

    @cached_property
    def returns(self) -> Any:
        """The type of the output, or `Any` if the annotation does not tell."""
        return self._type(self._signature.returns)

    def problem(self, message: str, keys: Location = ()) -> Problem:
        """Describe a mistake in the declaration, at the line where that is written."""
        file = Path(self.file)
        shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        return Problem(message, ("flow", self.name, *keys), str(shown), self.line)

    def name_model(self, model: type[BaseModel]) -> str:
        """Return a name under which `model_named` finds a model that the function uses."""
        schema = json.dumps(model.model_json_schema())
        name = f"{self.name}/{model.__name__}/{sha256(schema.encode()).hexdigest()[:8]}"
        self._models[name] = model
        return name

    def model_named(self, name: str) -> type[BaseModel] | None:
        """Return such a model, even if it was another worker that named it."""
        if name not in self._models:
            for item in (*self._closure(), *list(self._source.__globals__.values())):
                if isinstance(item, type) and issubclass(item, BaseModel) and f"/{item.__name__}/" in name:
                    self.name_model(item)
        return self._models.get(name)

    def _type(self, annotation: Any) -> Any:
        try:
            return self._signature.resolve(annotation)
        except NameError:
            return Any

    def _closure(self) -> Iterator[Any]:
        for cell in self._source.__closure__ or ():
            # A variable that is assigned further down has no value yet.
            with suppress(ValueError):
                yield cell.cell_contents

    def _version(self) -> str:
        plain = [item for item in self._closure() if isinstance(item, str | int | float)]
        whole = sha256(repr([plain, self.line, _instructions(self._source.__code__)]).encode())
        # The rest of the file holds the function's helpers and constants. A notebook's code has no file.
        with suppress(OSError):
            whole.update(Path(self.file).read_bytes())
        return whole.hexdigest()[:16]


def _instructions(code: CodeType) -> list[Any]:
    constants = [
        _instructions(constant)
        if isinstance(constant, CodeType)
        else sorted(map(repr, constant))
        if isinstance(constant, frozenset)
        else constant
        for constant in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]
