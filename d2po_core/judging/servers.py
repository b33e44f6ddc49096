"""The servers that an operator registers."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr

GITHUB = "https://raw.githubusercontent.com"
SHORTEST_SECRET = 8
"""Hiding a shorter one would garble ordinary words, and show by the gaps what it is."""


class ServerKind(StrEnum):
    """By the setting that registers it."""

    JUDGE = "judges"
    SCORER = "scorers"


class Server(BaseModel):
    """An OpenAI-compatible chat server, or a scoring endpoint."""

    model_config = ConfigDict(extra="forbid")

    base_url: HttpUrl = Field(description="A chat server's ends before `/chat/completions`. A scorer's is whole.")
    model: str = Field(description="Sent with each request.")
    api_key: SecretStr | None = Field(None, description="Sent as a bearer token.")
    version: str | None = Field(None, description="Change it when the model behind the name does, to ask anew.")
    concurrency: int = Field(8, ge=1, le=1024, description="Calls at once, over all jobs.")
    timeout_seconds: float = Field(120, gt=0, description="For one call.")
    retries: int = Field(6, ge=0, description="After a timeout, a lost connection, a 429 or a 5xx.")
    input_price: float | None = Field(None, ge=0, description="Of a million prompt tokens.")
    output_price: float | None = Field(None, ge=0, description="Of a million completion tokens.")
    options: dict[str, Any] = Field({}, description="Laid over each request. `null` takes a field out.")

    @property
    def has_prices(self) -> bool:
        return self.input_price is not None and self.output_price is not None
