"""d2po: preference-tune language models. `from d2po import Client` talks to the service."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from d2po.client import ApiError, Client
    from d2po_core.specs import TrainSpec

__all__ = ["ApiError", "Client", "TrainSpec"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `d2po --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'd2po' has no attribute {name!r}")
    from d2po import client

    return getattr(client, name)
