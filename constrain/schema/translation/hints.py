"""Pickled schemas that came from Python types may name `Hinted` by this module."""

from constrain.schema.sources.hints import Hinted

__all__ = ["Hinted"]
