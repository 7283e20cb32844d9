"""Describes every model that is stored or sent without its defaults: its fields, their order and defaults."""

import pkgutil
from importlib import import_module
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from pydantic_settings import BaseSettings

import comitia
from tests.compatibility.internals import Payload, activities
from tests.compatibility.recordings import write_json

# These hold no payload, and are slow to import or act as they load.
_UNSEARCHED = tuple(f"comitia.{name}" for name in ("__main__", "cli", "memory", "store.migrations", "web"))


def _parts(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _is_model(value):
    return isinstance(value, type) and get_origin(value) is None and issubclass(value, BaseModel)


def _subclasses(model):
    for subclass in model.__subclasses__():
        if subclass.__module__.startswith("comitia."):
            yield subclass
            yield from _subclasses(subclass)


def _describe(model, models):
    name = f"{model.__module__}.{model.__qualname__}"
    if name not in models:
        model.model_rebuild(raise_errors=False)
        models[name] = fields = {}
        for key, field in model.model_fields.items():
            parts = list(_parts(field.annotation))
            found = {
                "holds": [_describe(part, models) for part in parts if _is_model(part)],
                "choices": [each for part in parts if get_origin(part) is Literal for each in get_args(part)],
                "excluded": field.exclude,
            }
            fields[field.alias or key] = entry = {aspect: value for aspect, value in found.items() if value}
            if not field.is_required():
                default = field.get_default(call_default_factory=True, validated_data={})
                # A nested model's own defaults are pinned with that model.
                if isinstance(default, BaseModel):
                    default = default.model_dump(mode="json", exclude_defaults=True)
                entry["default"] = to_jsonable_python(default)
    return name


def describe():
    """Return the models, and the lasting names by which some of them are known."""
    for module in pkgutil.walk_packages(comitia.__path__, "comitia."):
        if not module.name.startswith(_UNSEARCHED):
            import_module(module.name)
    named = {}
    for name, (request, response) in sorted(activities().items()):
        named |= {f"request of {name}": request, f"response of {name}": response}
    for name in comitia.__all__:
        if _is_model(value := getattr(comitia, name)) and not issubclass(value, BaseSettings):
            named[f"comitia.{name}"] = value
    models = {}
    names = {name: _describe(model, models) for name, model in named.items()}
    for model in _subclasses(Payload):
        _describe(model, models)
    return {"names": names, "models": dict(sorted(models.items()))}


def record(target, release):
    write_json(target / "defaults.json", describe())
