"""A client of Terrace's page store. The subpackages sglang and vllm plug it into those engines."""

from .keys import Namespace, weights_id
from .pages import Found, Model, Page, Presence, Span, Tier
from .settings import Settings
from .store import Store

__all__ = ["Found", "Model", "Namespace", "Page", "Presence", "Settings", "Span", "Store", "Tier", "weights_id"]
