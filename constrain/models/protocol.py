"""What a decoder needs from a language model.

Invariant: a session's answer depends on the output that it is asked about, never on earlier questions.
Decoders may therefore go back or branch freely, and keeping a cache in step is the session's job.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from constrain.models.prompts import Message, refuse_images
from constrain.templates.calls import shows_tools
from constrain.templates.template import ChatTemplate
from constrain.templates.turns import PromptEnding
from tokenizer_index import Vocabulary

Logits: TypeAlias = NDArray[np.floating[Any]]
Output: TypeAlias = tuple[int, ...]


def as_array(scores: Any) -> Logits:
    """Scores of any kind and on any device, in at least single precision."""
    if hasattr(scores, "detach"):  # A torch tensor: numpy cannot read other devices, or bfloat16.
        scores = scores.detach().cpu()
        scores = (scores if scores.element_size() >= 4 else scores.float()).numpy()
    scores = np.asarray(scores)
    array: Logits = scores.astype(np.promote_types(scores.dtype, np.float32), copy=False)
    return array


class Session(ABC):
    """A model reading one prompt. It belongs to one thread."""

    model_calls = 0

    @abstractmethod
    def logits(self, output: Sequence[int]) -> Logits:
        """A new 1-D array of scores for the token after `output`, covering every text token and EOS."""

    def score(self, outputs: Sequence[Output]) -> Logits:
        """A row of logits for each of one or more outputs, in one model call if the model `reads_trees`."""
        return np.stack([self.logits(output) for output in outputs])


class ScoringSession(Session):
    """One for which `score` is the primitive."""

    @abstractmethod
    def score(self, outputs: Sequence[Output]) -> Logits: ...

    def logits(self, output: Sequence[int]) -> Logits:
        logits: Logits = self.score([tuple(output)])[0]
        return logits


class Batch(ABC):
    """Sessions of one model that are scored together. It belongs to one thread."""

    @abstractmethod
    def start(self, prompt_ids: Sequence[int]) -> Session:
        """Open a session in a free place."""

    @abstractmethod
    def release(self, session: Session) -> None:
        """Free the place of a session that will not be asked again."""

    @abstractmethod
    def score(self, questions: Sequence[tuple[Session, Sequence[Output]]]) -> list[Logits]:
        """What each session's `score` would give, in shared model calls. If it raises, they may be asked again."""


class Model(ABC):
    """A language model and its vocabulary. It holds no state of any generation."""

    vocabulary: Vocabulary
    reads_text = True
    continues_prompt = True
    reads_trees = False
    """Whether a session can score outputs that branch in one call, and go back without reading its prompt again."""

    reads_chains = False
    """Whether it can do so for one branch, at least."""

    _has_tokenizer = False
    """Whether `tokenize` is a real one. A caller's own `encode` may drop or parse any part of its text."""

    template: ChatTemplate | None = None

    width: int | None = None
    """How many token ids have a logit. None is at least the whole vocabulary."""
    embeddings: int | None = None
    """The same for those that the network can read."""

    @abstractmethod
    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The token ids of a prompt."""

    def encode_with_tools(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> list[int] | None:
        """The same with OpenAI-style tools in it, or None if the model has no way of its own to show them."""
        template = self.template
        return self.encode_chat(template, messages, tools) if template and shows_tools(template) else None

    def encode_chat(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        tools: list[dict[str, Any]] | None = None,
        ending: PromptEnding | None = None,
    ) -> list[int]:
        """A prompt through the model's `template`, or a variant of it."""
        refuse_images(messages)
        text = template.render(messages, tools)
        return self.tokenize(ending.applied(text) if ending else text)

    def encode_plain(self, text: str) -> list[int]:
        """A prompt that is only this text, with no chat template."""
        return self.encode([{"role": "user", "content": text}]) if self.template is None else self.tokenize(text)

    def tokenize(self, text: str) -> list[int]:
        """A text by itself, with no template."""
        return self.encode([{"role": "user", "content": text}])

    @abstractmethod
    def room(self, prompt_ids: Sequence[int]) -> int | None:
        """How many tokens of text may follow: negative if the prompt itself is too long, None if any number."""

    @abstractmethod
    def start(self, prompt_ids: Sequence[int]) -> Session:
        """Open a session. This does not call the model."""

    def batch(self, size: int) -> Batch | None:
        """Places for `size` sessions, or None if the model can only read one prompt at a time."""
        return None
