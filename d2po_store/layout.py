"""Where things lie in the object store."""

from d2po_store.views.access import OPERATORS_PROJECT


def cache_folder(project: str) -> str:
    """A shared cache would tell one project what another has trained on."""
    return "cache" if project == OPERATORS_PROJECT else f"cache-{project}"


def job_folder(job_id: str) -> str:
    return f"jobs/{job_id}"


def attempt_folder(job_id: str, number: int) -> str:
    """Two attempts can briefly overlap, so each has object keys of its own."""
    return f"{job_folder(job_id)}/attempt-{number}"


def upload_key(dataset_id: str) -> str:
    return f"datasets/{dataset_id}/upload"


def answers_key(answers_id: str) -> str:
    return f"answers/{answers_id}"
