"""What decoders may ask a session."""


def random_question(rng, history):
    """Outputs that repeat, extend and branch off earlier ones, and one another."""
    outputs = []
    for _ in range(rng.choice([1, 1, 2, 5])):
        base = rng.choice(rng.choice([history, history[-3:], outputs or history]))
        base = base[: rng.choice([9, 9, rng.randrange(9)])]
        outputs.append(base + tuple(rng.choices([5, 6, 7], k=rng.choice([0, 1, 1, 1, 3]))))
    history += outputs
    return outputs
