"""The key that `d2po serve` makes for its user, and that the same user's commands find."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "d2po"


def default_data_dir() -> Path:
    return _user_folder("XDG_DATA_HOME", ".local/share")


def key_file() -> Path:
    return _user_folder("XDG_CONFIG_HOME", ".config") / "api-key"


def saved_key() -> str | None:
    return key_file().read_text(encoding="utf-8").strip() if key_file().exists() else None


def new_key() -> str:
    return f"d2po_{secrets.token_urlsafe(32)}"


def saved_or_new_key() -> str:
    key_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        suppress(FileExistsError),
        os.fdopen(os.open(key_file(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file,
    ):
        file.write(new_key() + "\n")
    return saved_key() or ""
