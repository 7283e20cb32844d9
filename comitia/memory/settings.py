"""Where memory keeps its data, and which models it uses."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"
DEFAULT_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
NO_RERANKER = "none"


class MemorySettings(BaseSettings):
    """Settings, read from the environment unless they are given.

    Attributes:
        home: `COMITIA_HOME`. Embedded data is kept in its `memory` folder.
        embedder: `COMITIA_EMBEDDER`: a sentence-transformers model, by name or folder.
        reranker: `COMITIA_RERANKER`: a cross-encoder, by name or folder, or `none`.
    """

    model_config = SettingsConfigDict(env_prefix="COMITIA_", env_ignore_empty=True, frozen=True)

    home: Path = Path(".comitia")
    embedder: str = DEFAULT_EMBEDDER
    reranker: str = DEFAULT_RERANKER
    qdrant_url: str | None = Field(None, validation_alias="qdrant_url")
    qdrant_api_key: SecretStr | None = Field(None, validation_alias="qdrant_api_key")
    neo4j_uri: str | None = Field(None, validation_alias="neo4j_uri")
    neo4j_user: str = Field("neo4j", validation_alias="neo4j_user")
    neo4j_password: SecretStr | None = Field(None, validation_alias="neo4j_password")
