"""Accepts a dataset's source, after checking all that can be known without a worker."""

from sqlalchemy.orm import Session

from d2po_core.errors import InvalidDatasetError, InvalidSpecError, NotFoundError
from d2po_core.specs import DatasetSource
from d2po_store import datasets
from d2po_store.store import Store
from d2po_store.tables import DatasetRow, JobRow


def add_from_source(store: Store, source: DatasetSource) -> DatasetRow:
    if source.bucket and source.bucket.name not in store.settings.buckets:
        known = ", ".join(store.settings.buckets) or "none"
        raise InvalidSpecError(f"No such bucket is registered. D2PO_BUCKETS has: {known}.", field="bucket.name")
    with store.transition() as session:
        needs = [check_of(session, part.dataset, f"mix.{i}.dataset") for i, part in enumerate(source.mix or [])]
        return datasets.add_sourced(session, source, needs)


def check_of(session: Session, dataset_id: str, field: str) -> JobRow:
    """The job to wait for before the dataset can be used."""
    try:
        dataset = datasets.get_dataset(session, dataset_id)
    except NotFoundError as error:
        raise InvalidSpecError(f"{error} Upload it with POST /datasets and give its id.", field=field) from None
    if error_text := datasets.describe(dataset).error:
        raise InvalidDatasetError(f"Dataset {dataset_id} is invalid. {error_text}", field=field)
    return dataset.check
