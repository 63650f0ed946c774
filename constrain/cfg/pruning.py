"""Drop the alternatives of a grammar that never end, as `spin` in `start: "ok" | spin` with `spin: "." spin`."""

from __future__ import annotations

from constrain.cfg.grammar import Choice, Expression, Grammar, Reference, Repetition, Sequence, reachable, symbols_in
from constrain.guard import tick


def without_dead_ends(grammar: Grammar) -> Grammar:
    """An empty `Choice` is a dead end too. The use of a rule with one value of its parameter gets no warning."""
    names, live = reachable(grammar), set[str]()
    users: dict[str, list[str]] = {name: [] for name in names}
    pending = []
    for name in names:
        if _pruned(body := grammar.rules[name].body, live) is not None:
            live.add(name)
            pending.append(name)
        for leaf in symbols_in(body):
            if type(leaf) is Reference:
                users[leaf.name].append(name)
    for name in pending:
        for user in dict.fromkeys(users[name]):
            if user not in live and _pruned(grammar.rules[user].body, live) is not None:
                live.add(user)
                pending.append(user)
    dead = [name for name in names if name not in live]
    problems = {grammar.rules[name].site: f"the rule {name.partition('{')[0]!r} can never finish" for name in dead}
    if grammar.start not in live:
        site, problem = next(iter(problems.items()))
        raise site.unsatisfiable(problem, "Give it an alternative that does not lead back to it")
    for name in live:
        problems.pop(grammar.rules[name].site, None)
    rules = {name: rule._replace(body=_pruned(rule.body, live) or rule.body) for name, rule in grammar.rules.items()}
    notices = [f"{site}: {problem}, so the alternatives that use it are dropped" for site, problem in problems.items()]
    return grammar._replace(rules=rules, notices=(*grammar.notices, *notices))


def _pruned(expression: Expression, live: set[str]) -> Expression | None:
    """None if it has no text."""
    match expression:
        case Reference(name):
            return expression if name in live else None
        case Repetition(body, low, high):
            kept = _pruned(body, live)
            return Repetition(kept, low, high) if kept else None if low else Sequence(())
        case Sequence(parts) | Choice(parts):
            tick()
            left = tuple([kept for part in parts if (kept := _pruned(part, live))])
            if type(expression) is Choice:
                return Choice(left) if left else None
            return Sequence(left) if len(left) == len(parts) else None
    return expression
