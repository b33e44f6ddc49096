"""The operator's settings, read from D2PO_* environment variables."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from d2po_core.errors import InvalidSpecError
from d2po_core.judging.servers import GITHUB, SHORTEST_SECRET, Server, ServerKind
from d2po_core.specs import Identifier
from d2po_store.views.jobs import Queue


def _split_on_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


_COMMAS = BeforeValidator(_split_on_commas)
_PASSWORD = re.compile(r"://[^:/@\s]*:([^@/\s]+)@")
_SECRET_VARIABLE = re.compile(r"(TOKEN|PASSWORD|SECRET|_KEY)$")
Days = Annotated[float, Field(gt=0, le=36_500)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="D2PO_", env_nested_delimiter="__", env_ignore_empty=True)

    database_url: SecretStr = Field(description="`postgresql://…` or `sqlite:///…`.")
    broker_url: SecretStr = Field(description="`redis://…` or `sqla+sqlite:///…`.")
    storage_url: str = Field(description="`s3://BUCKET/PREFIX` or `file:///…`. S3 is set up by the `AWS_*` variables.")
    api_key: SecretStr | None = Field(None, description="The operator's key. The API needs one.")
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
        {}, description="For imports and exports, as JSON: a name to `s3://BUCKET/PREFIX` or `file:///…`."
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

    stall_seconds: float = Field(
        3600, gt=0, description="An attempt with no sign of progress for this long has crashed."
    )
    keep_jobs_days: Days | None = Field(
        None, description="Then ended jobs are deleted, with their models. Unset: never."
    )
    keep_checkpoints_days: Days | None = Field(None, description="After their job has ended. Unset: with the job.")
    keep_caches_days: Days = Field(
        30, description="Reference scores, tokens, previews, webhook deliveries, and succeeded jobs' timed checkpoints."
    )
    keep_verdicts_days: Days | None = Field(None, description="Answers and verdicts kept for reuse. Unset: for ever.")
    mlflow_url: SecretStr | None = Field(None, description="An MLflow tracking server, to which the API exports jobs.")
    log_format: Literal["json", "text"] = Field(
        "json", description="Of the service's own log. `d2po serve` on a terminal has text."
    )

    @cached_property
    def _secrets(self) -> list[str]:
        keys = [self.api_key, *(server.api_key for server in (*self.judges.values(), *self.scorers.values()))]
        urls = [url.get_secret_value() for url in (self.database_url, self.broker_url, self.mlflow_url) if url]
        passwords = [match[1] for url in urls if (match := _PASSWORD.search(url))]
        found = [key.get_secret_value().strip() for key in keys if key] + passwords + list(map(unquote, passwords))
        found += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
        return sorted({each for each in found if len(each) >= SHORTEST_SECRET}, key=len, reverse=True)

    def redacted(self, text: str) -> str:
        """Libraries and servers quote credentials in their errors."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _PASSWORD.sub(lambda match: match[0].replace(f":{match[1]}@", ":***@"), text)

    def server(self, kind: ServerKind, name: str, field: str) -> Server:
        registered: dict[str, Server] = getattr(self, kind)
        if name not in registered:
            known = ", ".join(registered) or "none"
            raise InvalidSpecError(f"No server {name!r} is registered. D2PO_{kind.upper()} has: {known}.", field=field)
        return registered[name]
