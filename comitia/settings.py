"""Settings, read from `COMITIA_*` environment variables."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from comitia.errors import InputError
from comitia.squad.models import TIER_MODELS, Price, Tier


class Settings(BaseSettings):
    """Where data lives, and how a worker behaves.

    Attributes:
        home: The folder of the embedded stack.
        database_url: A PostgreSQL URL, in place of SQLite under `home`.
        artifacts_url: An `s3://` URL or a folder, in place of a folder under `home`.
        model: One model for every agent.
        prices: Rates by model id, as JSON.
        history_events: How long history may grow before a run continues as new.
        heartbeat_timeout: Seconds of silence after which a model call is retried elsewhere.
        max_activities: How many calls and tools one worker has in flight.
        cached_runs: How many runs one worker keeps in memory; others are rebuilt from history.
        drain_timeout: Seconds that a stopping worker gives calls in flight.
    """

    model_config = SettingsConfigDict(env_prefix="COMITIA_", env_ignore_empty=True, protected_namespaces=())

    home: Path = Path(".comitia")
    database_url: SecretStr | None = None
    artifacts_url: str | None = None
    model: str | None = None
    model_fast: str = TIER_MODELS["fast"]
    model_standard: str = TIER_MODELS["standard"]
    model_premium: str = TIER_MODELS["premium"]
    prices: dict[str, Price] = Field(default_factory=dict)
    history_events: int = Field(2000, ge=1, le=20_000)
    heartbeat_timeout: float = Field(3, ge=1)
    max_activities: int = Field(200, ge=1)
    cached_runs: int = Field(500, ge=0)
    drain_timeout: float = Field(60, ge=0)
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    metrics_address: str | None = None
    trace_content: bool = False
    log_format: Literal["text", "json"] = "text"

    @classmethod
    def load(cls) -> "Settings":
        """Read the environment, naming any variable that is wrong."""
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            variable = f"COMITIA_{str(first['loc'][0]).upper()}"
            raise InputError(f"{variable} is not valid: {first['msg']}. Correct it or unset it.") from None
        except SettingsError:
            example = '{"MODEL": {"input": 1, "output": 5}}'
            raise InputError(f"COMITIA_PRICES is not JSON. Write it like {example}.") from None

    @property
    def tiers(self) -> dict[Tier, str]:
        """The model of each tier."""
        return {"fast": self.model_fast, "standard": self.model_standard, "premium": self.model_premium}
