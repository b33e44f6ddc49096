"""The operator's settings, read from D2PO_* environment variables."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from d2po_core.errors import InvalidSpecError
from d2po_core.judging.servers import GITHUB, Server
from d2po_core.specs import Identifier
from d2po_store.views import Queue


def _split_on_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


_COMMAS = BeforeValidator(_split_on_commas)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="D2PO_", env_nested_delimiter="__", env_ignore_empty=True)

    database_url: SecretStr = Field(description="`postgresql://…` or `sqlite:///…`.")
    broker_url: SecretStr = Field(description="`redis://…` or `sqla+sqlite:///…`.")
    storage_url: str = Field(description="`s3://BUCKET/PREFIX` or `file:///…`. S3 is set up by the `AWS_*` variables.")
    api_key: SecretStr | None = Field(None, description="The key that callers must present. The API needs one.")
    judges: dict[Identifier, Server] = Field({}, description="OpenAI-compatible servers by name, as JSON.")
    scorers: dict[Identifier, Server] = Field({}, description="Scoring endpoints by name, as JSON.")
    task_folders: Annotated[list[Path], NoDecode, _COMMAS] = Field(
        [], description="Folders of your own lm-eval tasks, separated by commas."
    )
    github_url: str = Field(GITHUB, description="Where benchmarks' files on GitHub are fetched from.")
    model_roots: Annotated[list[Path], NoDecode, _COMMAS] = Field(
        [], description="Folders under which a spec may name a model, separated by commas."
    )
    buckets: dict[Identifier, str] = Field(
        {}, description="Where datasets may be read from, as JSON: a name to `s3://BUCKET/PREFIX` or `file:///…`."
    )
    max_upload_bytes: int = Field(8 * 2**30, gt=0, description="The largest dataset, uploaded or imported.")
    queues: Annotated[list[Queue], NoDecode, _COMMAS] = Field(
        [Queue.MAIN, Queue.LIGHT], min_length=1, description="What a worker takes: `main`, `light` or both."
    )
    pool: Identifier = Field("default", description="The worker's pool, which `resources.pool` selects.")
    worker_address: str | None = Field(
        None, description="The IP address at which other workers reach this one. Unset: it joins no multi-node job."
    )
    scratch_dir: Path | None = Field(None, description="A worker's room for working files. Unset: the system's.")
    lease_seconds: float = Field(30, ge=1, description="How long a silent worker keeps its jobs.")
    max_crashes: int = Field(3, ge=1, description="Crashes with no new checkpoint after which a job fails.")
    shutdown_grace_seconds: float = Field(120, ge=0, description="How long jobs get to checkpoint when a worker stops.")

    def server(self, kind: str, name: str, field: str) -> Server:
        """`kind` is `judges` or `scorers`."""
        registered: dict[str, Server] = getattr(self, kind)
        if name not in registered:
            known = ", ".join(registered) or "none"
            raise InvalidSpecError(f"No server {name!r} is registered. D2PO_{kind.upper()} has: {known}.", field=field)
        return registered[name]
