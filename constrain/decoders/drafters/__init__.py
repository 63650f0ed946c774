"""Sources of drafts for `Speculative`. They change how many model calls an output takes, and nothing else."""

from constrain.decoders.drafters.draft_model import DraftModel
from constrain.decoders.drafters.forced import ForcedText
from constrain.decoders.drafters.lookup import PromptLookup
from constrain.decoders.drafters.protocol import Drafter
from constrain.decoders.drafters.recycling import TokenRecycling

__all__ = ["DraftModel", "Drafter", "ForcedText", "PromptLookup", "TokenRecycling"]
