"""The three ways to name a model: on the hub, as an earlier job's model or checkpoint, or as a folder."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from d2po_core.errors import InvalidSpecError

JOB_PREFIX = "job:"
HUB_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_HUB_NAME = re.compile(rf"({HUB_PART}/)?{HUB_PART}(@{HUB_PART}(/{HUB_PART})*)?")
_JOB_NAME = re.compile(rf"{JOB_PREFIX}[A-Za-z0-9_]{{1,64}}(@[1-9][0-9]{{0,8}})?")


def is_folder(name: str) -> bool:
    return name.startswith("/")


def job_id(name: str) -> str | None:
    return name.removeprefix(JOB_PREFIX).partition("@")[0] if name.startswith(JOB_PREFIX) else None


def checkpoint_step(name: str) -> int | None:
    return int(name.partition("@")[2] or 0) or None if job_id(name) else None


def check_model_name(name: str) -> str:
    folder = is_folder(name) and name.isprintable() and ".." not in PurePath(name).parts
    if not (folder or _JOB_NAME.fullmatch(name) or (_HUB_NAME.fullmatch(name) and ".." not in name)):
        raise ValueError(
            "should be a hub name such as 'org/model[@revision]', 'job:ID', 'job:ID@STEP', or an absolute path"
        )
    return name


def check_under_roots(folder: PurePath, roots: Iterable[PurePath], field: str) -> None:
    if not any(folder.is_relative_to(root) for root in roots):
        raise InvalidSpecError(
            "That folder is not under a root that the operator allows (D2PO_MODEL_ROOTS).", field=field
        )
