"""Planning-guided decoding (Zhang et al., 2023): a tree search for the output with the highest reward."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

import constrain
from constrain.decoders import Decoder, Greedy, Question


@dataclass
class Node:
    tokens: tuple[int, ...]
    cursor: Any
    prior: float
    children: "list[Node] | None" = None
    """None until it is expanded. A child goes once all the outputs below it have been tried."""

    visits: int = 0
    best: float = field(default=-math.inf)


@dataclass
class TreeSearch(Decoder):
    reward: Callable[[str], float]
    rollouts: int = 8
    width: int = 3
    exploration: float = 4.0

    def decode(self, request: Any) -> Generator:
        root, reward, found = Node((), request.start, 1.0), cache(self.reward), {}
        while len(found) < self.rollouts and root.children != []:
            path = [node := root]
            while node.visits and not node.cursor.is_finished:
                if node.children is None:
                    yield from self.expand(node)
                path.append(node := max(node.children, key=lambda child, parent=node: self.promise(child, parent)))
            if node.cursor.is_finished:
                tokens, node.children = node.tokens[:-1], []
            else:
                tokens = tuple((yield from Greedy().decode_after(request, node.tokens)))
            found[tokens] = reward(request.start.text(tokens).decode())
            for each in reversed(path):
                each.visits, each.best = each.visits + 1, max(each.best, found[tokens])
                each.children = each.children and [child for child in each.children if child.children != []]
        return max(found, key=found.__getitem__)

    def expand(self, node: Node) -> Generator:
        (logits,) = yield Question([node.tokens])
        options = list(islice(node.cursor.options(logits), self.width))
        shares = [math.exp(option.logprob - options[0].logprob) for option in options]
        node.children = [
            Node((*node.tokens, option.token), option.cursor, share / sum(shares))
            for option, share in zip(options, shares, strict=True)
        ]
        # The roll-out from this node went through its first child, so a forced stretch costs no other.
        node.children[0].visits, node.children[0].best = 1, node.best

    def promise(self, child: Node, parent: Node) -> float:
        bonus = self.exploration * child.prior * math.sqrt(parent.visits) / (1 + child.visits)
        return (child.best if child.visits else parent.best) + bonus


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    search = TreeSearch(lambda text: int(text) % 2 == 0, rollouts=4)
    print(constrain.generate(model, constrain.Regex("[0-9]{2}"), "Name a number with two digits.", decoder=search).text)
