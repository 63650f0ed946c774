"""A model over bytes that answers extraction's questions from a table of beliefs."""

import re

import numpy as np

import constrain
from tokenizer_index import Vocabulary

EOS = 256
BYTES = Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos_ids=[EOS])
STRING, NUMBER, DATE = {"type": "string"}, {"type": "number"}, {"type": "string", "format": "date"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def believing(beliefs, prompts=None, **options):
    """`beliefs` maps a label, such as "city" or "items 2 price", to an answer or to answers with their weights.

    It may be a function of the text. For any other label the answer is "none". Asked which field a value is, the
    model names those that it believes the value for.
    """

    def logits(ids):
        prompt, _, line = bytes(ids).rpartition(b"\n")
        if prompts is not None:
            prompts.append(prompt.decode())
        known = beliefs(prompt.decode().rpartition("Text: ")[2]) if callable(beliefs) else beliefs
        known = {label: each if isinstance(each, dict) else {each: 1.0} for label, each in known.items()}
        if line.startswith(b"- "):
            value = line[2:].rpartition(b" is the")[0].decode()
            names = {
                re.sub(r"^words about | \d+\b", "", label)
                for label, each in known.items()
                if any(value in one for one in each)
            }
            lines = {f"- {value} is the {name}\n": 1.0 for name in names}
        else:
            label = line.partition(b":")[0].decode()
            lines = {f"{label}: {answer}\n": weight for answer, weight in known.get(label, {"none": 1.0}).items()}
        chances = np.zeros(len(BYTES))
        for text, weight in lines.items():
            if text.encode().startswith(line):
                chances[text.encode()[len(line)]] += weight
        return np.log(chances / (chances.sum() or 1) + 1e-9)

    return constrain.FunctionModel(BYTES, logits, encode=lambda text: list(text.encode()), **options)


def by_pattern(**patterns):
    """Beliefs that are the first match of each label's pattern in the text."""
    return lambda text: {label: found[0] for label, each in patterns.items() if (found := re.search(each, text))}
