"""Cursor paging."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel
from sqlalchemy import BigInteger, Select, literal
from sqlalchemy.orm import InstrumentedAttribute, Session

from d2po_core.errors import InvalidCursorError
from d2po_store.store import Store
from d2po_store.views.base import Page

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Paging:
    limit: int
    cursor: str | None

    def number(self) -> int:
        if self.cursor and not (self.cursor.isdecimal() and len(self.cursor) < 19):
            raise InvalidCursorError
        return int(self.cursor or 0)

    def rows(
        self,
        session: Session,
        query: Select[Any],
        key: InstrumentedAttribute[Any],
        view: Callable[[Any], T],
        *,
        newest_first: bool = False,
    ) -> Page[T]:
        if self.cursor:
            last = literal(self.number(), BigInteger) if key.type.python_type is int else literal(self.cursor)
            query = query.where(key < last if newest_first else key > last)
        query = query.order_by(key.desc() if newest_first else key)
        rows = session.scalars(query.limit(self.limit + 1)).all()
        more = str(getattr(rows[self.limit - 1], key.key)) if len(rows) > self.limit else None
        return Page(items=[view(row) for row in rows[: self.limit]], next_cursor=more)

    def lines(self, store: Store, key: str, view: type[M]) -> Page[M]:
        """Of a stored JSON Lines file. The cursor is a byte offset, so every page costs the same."""
        offset = self.number()
        # Starting on the newline before the offset shows whether a line does start there.
        lines, following = store.objects.read_lines(key, max(0, offset - 1), self.limit + bool(offset))
        if offset and lines[:1] != [b""]:
            raise InvalidCursorError
        items = [view.model_validate_json(line) for line in lines[bool(offset) :]]
        return Page(items=items, next_cursor=None if following is None else str(following))


async def _paging(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[
        str | None, Query(pattern=r"^[A-Za-z0-9_.-]{0,128}$", description="A page's `next_cursor`.")
    ] = None,
) -> Paging:
    return Paging(limit, cursor)


PagingParameter = Annotated[Paging, Depends(_paging)]
