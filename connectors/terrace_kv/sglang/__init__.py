"""SGLang's HiCache storage backend."""

from .storage import TerraceStorage

__all__ = ["TerraceStorage"]
