"""The Anthropic client that `COMITIA_MODEL_CLIENT` names."""

import inspect
import pkgutil
from typing import Any

from comitia.errors import InputError
from comitia.settings import Settings


def chosen_model_client(settings: Settings, given: Any = None) -> Any:
    """Return the client that was given or that the settings name, or None for the SDK's default.

    The name is `MODULE:NAME`, of a client or of something to call for one. A squad's folder is importable.
    """
    client = given
    if client is None and settings.model_client:
        try:
            client = pkgutil.resolve_name(settings.model_client)
            client = client() if callable(client) else client
        except Exception as error:
            raise InputError(
                f"COMITIA_MODEL_CLIENT gave no client: {type(error).__name__}: {str(error).rstrip('.')}. "
                "Name one as MODULE:NAME, such as anthropic:AsyncAnthropicBedrock or tools:model_client."
            ) from None
    if client is not None and not (
        hasattr(client, "messages") and inspect.iscoroutinefunction(getattr(client, "close", None))
    ):
        raise InputError(
            f"The model client is a {type(client).__name__}. "
            "Give an async Anthropic client, such as AsyncAnthropic or AsyncAnthropicBedrock."
        )
    return client
