"""Settings, read from `COMITIA_*` environment variables."""

import base64
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from comitia.errors import InputError
from comitia.squad.context_values import ContextName
from comitia.squad.models import TIER_MODELS, Price, Tier

DASHBOARD_PORT = 8400

_SHORTEST_KEY_BYTES = 24
_ORIGIN = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?/*", re.IGNORECASE)
_SOCKET = re.compile(r"(?:\[?(?P<host>[\w.:-]*)\]?:)?(?P<port>\d{1,5})")


class Settings(BaseSettings):
    """Where data lives, and how a worker behaves.

    Attributes:
        home: The folder of the embedded stack.
        database_url: A PostgreSQL URL, in place of SQLite under `home`.
        artifacts_url: An `s3://` URL or a folder, in place of a folder under `home`.
        model: One model for every agent.
        model_client: `MODULE:NAME` of an async Anthropic client, of a map from model ids to clients, or of
            something to call for either. Or `MODEL=CLIENT,...`, where a client is such a name or a URL.
        prices: Rates by model id, as JSON.
        history_events: How long history may grow before a run continues as new.
        heartbeat_timeout: Seconds of silence after which a model call is retried elsewhere. By default 3
            on the embedded server, and 30 on any other, which may bill each heartbeat.
        heartbeat_interval: Seconds between heartbeats, which also bring cancellations. By default half a
            second on the embedded server, and a sixth of the timeout on any other.
        outage_wait: Seconds that a call waits for a model that is unavailable. With 0 it does not wait,
            and every failure uses up one of its attempts.
        max_activities: How many calls and tools one worker has in flight.
        cached_runs: How many runs one worker keeps in memory; others are rebuilt from history.
        drain_timeout: Seconds that a stopping worker gives calls in flight.
        webhook_secret: `whsec_` and a key in base64; while keys rotate, several with spaces between.
        notify: The team's addresses for notices, as Apprise writes them, with spaces between.
        notify_people: A JSON object from each person's name to their address, or a list of them.
        notify_content: Put a gate's subject and an error's message in notices.
        public_url: Where people reach the dashboard, for the link in a notice.
        metrics_address: A port on loopback, or `HOST:PORT`, for Prometheus.
        trace_content: Put prompts, replies and tools' arguments in traces.
        guard_key: Encrypts a reply or a result on which a guard failed. By default one is kept in `home`.
        fair_by: The fairness key of runs whose squad names none, such as `context.tenant`.
    """

    model_config = SettingsConfigDict(
        env_prefix="COMITIA_", env_ignore_empty=True, protected_namespaces=(), hide_input_in_errors=True
    )

    home: Path = Path(".comitia")
    database_url: SecretStr | None = None
    artifacts_url: str | None = None
    model: str | None = None
    model_client: str | None = None
    model_fast: str = TIER_MODELS["fast"]
    model_standard: str = TIER_MODELS["standard"]
    model_premium: str = TIER_MODELS["premium"]
    prices: dict[str, Price] = Field(default_factory=dict)
    history_events: int = Field(2000, ge=1, le=20_000)
    heartbeat_timeout: float | None = Field(None, ge=1)
    max_activities: int = Field(200, ge=1)
    cached_runs: int = Field(500, ge=0)
    drain_timeout: float = Field(60, ge=0)
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = Field(None, validate_default=True)
    metrics_address: str | None = None
    trace_content: bool = False
    log_format: Literal["text", "json"] = "text"
    heartbeat_interval: float | None = Field(None, ge=0.5, allow_inf_nan=False)
    outage_wait: float = Field(3600, ge=0, le=30 * 86400)
    notify: SecretStr | None = None
    notify_people: SecretStr | None = None
    notify_content: bool = False
    public_url: str | None = None
    guard_key: SecretStr | None = None
    fair_by: ContextName | None = None

    @field_validator("artifacts_url")
    @classmethod
    def _is_bucket_or_folder(cls, url: str | None) -> str | None:
        if url and "://" in url and not re.fullmatch(r"s3://[\w.-]+(/[^?#@]*)?", url):
            raise ValueError("write s3://BUCKET/PREFIX or a folder, with credentials in the AWS_* variables")
        return url

    @field_validator("webhook_url")
    @classmethod
    def _is_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        with suppress(ValueError):
            parts = urlsplit(url.get_secret_value() if url else "")
            if url is None or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
                return url
        raise ValueError("write an https:// or http:// URL")

    @field_validator("webhook_secret")
    @classmethod
    def _can_sign(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        with suppress(ValueError):
            shortest = min(map(len, _keys_in(secret)), default=0)
            if shortest >= _SHORTEST_KEY_BYTES or not (secret or info.data.get("webhook_url")):
                return secret
        raise ValueError(
            "a webhook needs a key, such as the output of: echo whsec_$(openssl rand -base64 32)"
        )

    @field_validator("notify_people")
    @classmethod
    def _is_address_book(cls, people: SecretStr | None) -> SecretStr | None:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            if all(_people_in(people).values()):
                return people
        raise ValueError('write JSON with an address for each name, like {"ana": "mailtos://..."}')

    @field_validator("public_url")
    @classmethod
    def _can_be_linked(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and (info.data.get("notify") or info.data.get("notify_people")) and not _ORIGIN.fullmatch(url):
            raise ValueError("write it with no path, like https://comitia.example.com")
        return url

    @field_validator("metrics_address")
    @classmethod
    def _is_socket(cls, address: str | None) -> str | None:
        if address is None or ((parts := _SOCKET.fullmatch(address)) and int(parts["port"]) < 65536):
            return address
        raise ValueError("write a port such as 9464, or HOST:PORT")

    @classmethod
    def load(cls) -> "Settings":
        """Read the environment, naming any variable that is wrong."""
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            variable = f"COMITIA_{str(first['loc'][0]).upper()}"
            reason = first["msg"].removeprefix("Value error, ")
            raise InputError(f"{variable} is not valid: {reason}. Correct it or unset it.") from None
        except SettingsError:
            example = '{"MODEL": {"input": 1, "output": 5}}'
            raise InputError(f"COMITIA_PRICES is not JSON. Write it like {example}.") from None

    @property
    def is_self_contained(self) -> bool:
        """Whether the database and the files both lie under `home`."""
        return self.database_url is None and self.artifacts_url is None

    @property
    def webhook_keys(self) -> list[bytes]:
        """The keys that sign a webhook."""
        return _keys_in(self.webhook_secret)

    @property
    def address_book(self) -> dict[str | None, list[str]]:
        """The addresses for notices, by person. The team's are under `None`."""
        team = self.notify.get_secret_value().split() if self.notify else []
        return {**({None: team} if team else {}), **_people_in(self.notify_people)}

    @property
    def dashboard(self) -> str:
        """The address that a notice's link begins with."""
        return (self.public_url or f"http://127.0.0.1:{DASHBOARD_PORT}").rstrip("/")

    @property
    def metrics_socket(self) -> tuple[str, int]:
        """The host and port of `metrics_address`."""
        host, _, port = str(self.metrics_address).rpartition(":")
        return host.strip("[]") or "127.0.0.1", int(port)

    @property
    def tiers(self) -> dict[Tier, str]:
        """The model of each tier."""
        return {"fast": self.model_fast, "standard": self.model_standard, "premium": self.model_premium}


def has_credentials() -> bool:
    """Tell whether the environment gives the Anthropic SDK's default client a credential."""
    return bool(
        os.getenv("ANTHROPIC_API_KEY")
        or os.getenv("ANTHROPIC_AUTH_TOKEN")
        or os.getenv("ANTHROPIC_PROFILE")
        or os.getenv("ANTHROPIC_FEDERATION_RULE_ID")
    )


def _people_in(book: SecretStr | None) -> dict[str | None, list[str]]:
    people = json.loads(book.get_secret_value().lstrip("\ufeff")) if book else {}
    return {
        name: (given if isinstance(given, str) else " ".join(given)).split() for name, given in people.items()
    }


def _keys_in(secret: SecretStr | None) -> list[bytes]:
    words = secret.get_secret_value().split() if secret else []
    return [base64.b64decode(word.removeprefix("whsec_"), validate=True) for word in words]
