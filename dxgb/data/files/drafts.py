"""Drafts, for the checkpoints' import."""

from dxgb.drafts import replacing, try_writing

__all__ = ["replacing", "try_writing"]
