"""The KV connector that vLLM loads."""

from .connector import TerraceConnector

__all__ = ["TerraceConnector"]
