"""Benchmarks' official files and uploaded answers, in the object store."""

from pathlib import Path

from sqlalchemy.orm import Session

from d2po_core.errors import InvalidFileError, NotFoundError
from d2po_core.scoring.assets import Asset
from d2po_core.scoring.files import read_answers
from d2po_store import projects
from d2po_store.database import project_of, storable, storable_name
from d2po_store.ids import new_id
from d2po_store.layout import answers_key
from d2po_store.store import Store
from d2po_store.tables import AnswerSetRow
from d2po_store.trash import registering


def asset_key(asset: Asset) -> str:
    return f"assets/{asset.benchmark}/{asset.name}"


def put_asset(store: Store, asset: Asset, path: Path) -> None:
    asset.read(path)
    store.objects.put(asset_key(asset), path)


def fetch_asset(store: Store, asset: Asset, folder: Path) -> Path:
    """From its publisher the first time, and from the object store after that."""
    path = folder / asset.name
    if store.objects.size(asset_key(asset)) is None:
        put_asset(store, asset, asset.download(path, store.settings.github_url))
        return path
    return store.objects.download(asset_key(asset), path)


def add_answers(store: Store, file_name: str, path: Path) -> AnswerSetRow:
    answers = read_answers(path)
    models = {answer.model for answer in answers}
    if len(models) > 1:
        raise InvalidFileError(
            f"The file has answers by several models: {sorted(map(str, models))[:10]}.", field="file"
        )
    seen: dict[str | None, list[str]] = {}
    for answer in answers:
        if seen.setdefault(question := answer.id or answer.prompt, answer.turns) != answer.turns:
            raise InvalidFileError(f"The file has two different answers to {question!r:.120}.", field="file")
    size = path.stat().st_size
    row = AnswerSetRow(
        id=new_id("ans"), name=storable_name(models.pop() or file_name), count=len(seen), size_bytes=size
    )
    with registering(store, answers_key(row.id), path) as (session, keep):
        projects.check_room(session, size)
        row.project = project_of(session)
        session.add(row)
        keep()
    return row


def get_answers(session: Session, answers_id: str) -> AnswerSetRow:
    if (row := session.get(AnswerSetRow, storable(answers_id))) is None:
        raise NotFoundError(f"There are no answers {answers_id!r:.80}. Upload them with POST /answers.")
    return row
