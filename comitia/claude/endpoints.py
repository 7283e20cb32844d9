"""Which client each model is called through."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import anthropic

from comitia.errors import InputError
from comitia.settings import Settings, has_credentials

OTHER_MODELS = "*"


class Endpoints:
    """The clients that were given or that the settings name, with the SDK's default for any other model.

    Args:
        given: A client for every model, or a map from model ids to clients or to servers' URLs.

    Raises:
        InputError: Something there is no async Anthropic client.
    """

    def __init__(self, settings: Settings, given: Any = None) -> None:
        if given is None and settings.model_client:
            given = _named(settings.model_client)
        if not isinstance(given, Mapping):
            given = {} if given is None else {OTHER_MODELS: given}
        self._own: list[anthropic.AsyncAnthropic] = []
        self._clients = {model: self._client_from(model, value) for model, value in given.items()}
        self._default: anthropic.AsyncAnthropic | None = None

    @property
    def listed_models(self) -> list[str]:
        """The models that have a client of their own."""
        return [model for model in self._clients if model != OTHER_MODELS]

    def client_for(self, model: str) -> anthropic.AsyncAnthropic:
        """Return a model's client. The default one is made at first use, because a rehearsal has no key."""
        if client := self._clients.get(model) or self._clients.get(OTHER_MODELS):
            return client
        if self._default is None:
            self._default = anthropic.AsyncAnthropic(max_retries=0)
            self._own.append(self._default)
        return self._default

    def can_call(self, model: str) -> bool:
        """Tell whether a model has a client, or else the environment has a key for the default one."""
        return model in self._clients or OTHER_MODELS in self._clients or has_credentials()

    def require_keys(self, models: Sequence[str]) -> None:
        """Refuse a run that would begin on the listed models, and then fail on another for want of a key."""
        if self.listed_models and (keyless := [model for model in models if not self.can_call(model)]):
            raise InputError(
                f"ANTHROPIC_API_KEY is not set on the worker, and '{keyless[0]}' has no client of its own, "
                f"as {', '.join(self.listed_models)} has. Set the key, or give that model a client too."
            )

    async def close(self) -> None:
        """Close the clients that were made here."""
        for client in self._own:
            await client.close()

    def _client_from(self, model: object, value: Any) -> anthropic.AsyncAnthropic:
        if not isinstance(model, str):
            raise InputError(f"The model clients are listed under a {type(model).__name__}. Use model ids.")
        if _is_url(value):
            # A key is given so that the SDK never sends this server the one for Anthropic.
            value = anthropic.AsyncAnthropic(base_url=value, api_key="none")
            self._own.append(value)
        if not (hasattr(value, "messages") and inspect.iscoroutinefunction(getattr(value, "close", None))):
            whose = "" if model == OTHER_MODELS else f" for '{model}'"
            raise InputError(
                f"The model client{whose} is a {type(value).__name__}. "
                "Give an async Anthropic client, such as AsyncAnthropic or AsyncAnthropicBedrock."
            )
        # Comitia retries, so that each attempt is in the ledger.
        client: anthropic.AsyncAnthropic = value.with_options(max_retries=0)
        return client


def _is_url(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _named(setting: str) -> Any:
    """Read `MODULE:NAME`, or `MODEL=CLIENT,...` where each client is such a name or a URL."""
    if "=" not in setting:
        return _resolved(setting.strip())
    pairs = [entry.partition("=") for entry in setting.split(",") if entry.strip()]
    clients = {model.strip(): name.strip() for model, _, name in pairs}
    if len(clients) < len(pairs) or not all([*clients, *clients.values()]):
        raise InputError(
            "COMITIA_MODEL_CLIENT must give each model once, with its client. "
            "Write it like llama=http://127.0.0.1:8089,*=anthropic:AsyncAnthropicBedrock."
        )
    return {model: _resolved(name) for model, name in clients.items()}


def _resolved(name: str) -> Any:
    if _is_url(name):
        return name
    try:
        found = pkgutil.resolve_name(name)
        return found() if callable(found) else found
    except Exception as error:
        raise InputError(
            f"COMITIA_MODEL_CLIENT gave no client: {type(error).__name__}: {str(error).rstrip('.')}. "
            "Name one as MODULE:NAME, such as anthropic:AsyncAnthropicBedrock or tools:model_client."
        ) from None
