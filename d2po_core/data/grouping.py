"""Joins rows that each rate one response. They wait on disk, since a prompt's rows can be anywhere in the file."""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from d2po_core.data.candidates import Candidates

_BY_FIRST_LINE = """
    SELECT first, line, candidates FROM waiting
    JOIN (SELECT prompt, min(rowid) AS first FROM waiting GROUP BY prompt) USING (prompt)
    ORDER BY first, waiting.rowid
"""


class PromptGroups:
    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._database = sqlite3.connect(path)
        self._database.execute("CREATE TABLE waiting (prompt BLOB, line INTEGER, candidates BLOB)")

    def add(self, line: int, candidates: Candidates) -> None:
        prompt = json.dumps([candidates.conversations[0][:-1], candidates.tools], sort_keys=True, default=str)
        digest = hashlib.sha256(prompt.encode()).digest()
        self._database.execute("INSERT INTO waiting VALUES (?, ?, ?)", (digest, line, pickle.dumps(candidates)))

    def __iter__(self) -> Iterator[tuple[int, Candidates]]:
        """Each prompt's first line, with all its candidates."""
        for _, rows in groupby(self._database.execute(_BY_FIRST_LINE), key=lambda row: row[0]):
            lines, parts = zip(*((line, pickle.loads(stored)) for _, line, stored in rows), strict=True)
            conversations = [conversation for part in parts for conversation in part.conversations]
            yield lines[0], replace(parts[0], conversations=conversations, scores=[part.scores[0] for part in parts])

    def close(self) -> None:
        self._database.close()
