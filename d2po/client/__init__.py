"""A typed client for the HTTP API."""

from d2po.client.administration import Administration
from d2po.client.connection import ApiError
from d2po.client.datasets import Datasets
from d2po.client.evaluations import Evaluations
from d2po.client.jobs import Jobs
from d2po.client.models import Models
from d2po_core.specs import TrainSpec

__all__ = ["ApiError", "Client", "TrainSpec"]


class Client(Datasets, Jobs, Models, Evaluations, Administration):
    """`url` and `api_key` default to D2PO_URL and D2PO_API_KEY, and then to those of a local `d2po serve`."""
