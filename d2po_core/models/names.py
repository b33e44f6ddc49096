"""The ways to name a model: on the hub, as a job's model or checkpoint, by an alias of those, or as a folder."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from d2po_core.errors import InvalidSpecError

JOB_PREFIX = "job:"
ALIAS_PREFIX = "alias:"
STEP_PREFIX = "step:"
"""In a pipeline: what another of its steps will make."""
ADAPTER_CONFIG = "adapter_config.json"
"""The file by which a folder is an adapter."""
HUB_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_HUB_NAME = re.compile(rf"({HUB_PART}/)?{HUB_PART}(@{HUB_PART}(/{HUB_PART})*)?")
_JOB_ID = re.compile(r"job_[0-9a-f]{22}(@[1-9][0-9]{0,8})?")
_STORED_NAME = re.compile(
    rf"{JOB_PREFIX}[A-Za-z0-9_]{{1,64}}(@[1-9][0-9]{{0,8}})?|({ALIAS_PREFIX}|{STEP_PREFIX})[A-Za-z0-9_.-]{{1,64}}"
)


def is_folder(name: str) -> bool:
    return name.startswith("/")


def is_stored(name: str) -> bool:
    return bool(_STORED_NAME.fullmatch(name))


def is_on_hub(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and ".." not in name


def job_id(name: str) -> str | None:
    return name.removeprefix(JOB_PREFIX).partition("@")[0] if name.startswith(JOB_PREFIX) else None


def checkpoint_step(name: str) -> int | None:
    return int(name.partition("@")[2] or 0) or None if job_id(name) else None


def check_model_name(name: str) -> str:
    if _JOB_ID.fullmatch(name):  # as commands print it
        return JOB_PREFIX + name
    folder = is_folder(name) and name.isprintable() and ".." not in PurePath(name).parts
    if not (folder or is_stored(name) or is_on_hub(name)):
        raise ValueError(
            "should be a hub name such as 'org/model[@revision]', 'job:ID[@STEP]', 'alias:NAME', or an absolute path"
        )
    return name


def check_under_roots(folder: PurePath, roots: Iterable[PurePath], field: str) -> None:
    if not any(folder.is_relative_to(root) for root in roots):
        raise InvalidSpecError(
            "That folder is not under a root that the operator allows (D2PO_MODEL_ROOTS).", field=field
        )
