"""Ids, which sort by their time of creation."""

import secrets
import time


def new_id(prefix: str) -> str:
    return first_id_at(prefix, time.time()) + secrets.token_hex(4)


def first_id_at(prefix: str, seconds: float) -> str:
    return f"{prefix}_{int(seconds * 10**6):014x}"
