"""Each task's instruction and worked examples, and the names for Last Letters. All are model-written."""

from typing import Any, NamedTuple


class Wording(NamedTuple):
    instruction: str
    examples: list[tuple[str, dict[str, Any]]]


NAMES = """
Aaron Abigail Adrian Aisha Alvaro Amir Anton Beatriz Bernard Bianca Boris Camille Carlos Chen Colette Daniel Dmitri
Edith Elif Emeka Esther Farah Felix Gareth Gloria Hamid Hannah Hugo Imogen Ingrid Isaac Jamal Janet Jorge Kenji Kirk
Lars Leila Lucy Malik Margot Mateo Miriam Nadia Nikhil Olaf Omar Pablo Philip Priya Quentin Rahul Ruth Samir Sophie
Tariq Ursula Victor Wendy Xavier Yusuf Zainab
"""

_REASONED = 'Reply with one JSON object. Think step by step under "reasoning", and then give'


def last_letters_question(names: list[str]) -> str:
    return f"Join the last letters of these words: {' '.join(names)}"


def call_question(function: str, request: str) -> str:
    return f"Function: {function}\nRequest: {request}"


def _last_letters(words: str) -> tuple[str, dict[str, Any]]:
    names = words.split()
    answer, steps = "".join(name[-1] for name in names), " ".join(f"{name} ends in {name[-1]}." for name in names)
    return last_letters_question(names), {"reasoning": f"{steps} Together that is {answer}.", "answer": answer}


LAST_LETTERS = Wording(
    f'{_REASONED} the letters, in lower case, under "answer".',
    [_last_letters("Nora Piotr Dolores Tim"), _last_letters("Gwen Ahmed Rosie Otto")],
)
SHUFFLED_OBJECTS = Wording(
    f'{_REASONED} the letter of the right option under "answer".',
    [
        (
            (
                "Ann, Ben and Cy each have a hat: Ann has a red hat, Ben has a grey hat, and Cy has a blue hat.\n"
                "First, Ann and Cy swap hats. Then, Ben and Ann swap hats. At the end, Ben has the\n"
                "Options:\n(A) red hat\n(B) grey hat\n(C) blue hat"
            ),
            {
                "reasoning": "After the first swap: Ann blue, Ben grey, Cy red. After the second: Ann grey, Ben blue, "
                "Cy red. Ben has the blue hat.",
                "answer": "C",
            },
        ),
        (
            (
                "Di, Ed and Flo each have a fruit: Di has a pear, Ed has a plum, and Flo has a fig.\n"
                "First, Ed and Flo swap fruits. Then, Di and Flo swap fruits. At the end, Flo has the\n"
                "Options:\n(A) pear\n(B) plum\n(C) fig"
            ),
            {
                "reasoning": "After the first swap: Di pear, Ed fig, Flo plum. After the second: Di plum, Ed fig, Flo "
                "pear. Flo has the pear.",
                "answer": "A",
            },
        ),
    ],
)
GSM8K = Wording(
    f'{_REASONED} the number under "answer".',
    [
        (
            "A shelf holds 6 boxes of 14 candles. The shop sells 29 candles. How many are left?",
            {"reasoning": "There are 6 * 14 = 84 candles. After the sale 84 - 29 = 55 are left.", "answer": 55},
        ),
        (
            "Ravi earns $18 an hour and works 40 hours a week. He saves a third of it. What does he save in 5 weeks?",
            {
                "reasoning": "He earns 18 * 40 = 720 a week and saves 720 / 3 = 240. In 5 weeks: 240 * 5 = 1200.",
                "answer": 1200,
            },
        ),
    ],
)
BFCL = Wording(
    'Call the function so as to meet the request. Reply with one JSON object, which has "name" and "arguments".',
    [
        (
            call_question(
                '{"name": "book_court", "description": "Book a tennis court.", "parameters": {"type": "dict", '
                '"properties": {"club": {"type": "string"}, "hours": {"type": "integer"}, "indoor": {"type": '
                '"boolean"}}, "required": ["club", "hours"]}}',
                "I want a court at Elm Park for two hours.",
            ),
            {"name": "book_court", "arguments": {"club": "Elm Park", "hours": 2}},
        ),
        (
            call_question(
                '{"name": "stats.median", "description": "The median of some numbers.", "parameters": {"type": "dict", '
                '"properties": {"values": {"type": "array", "items": {"type": "float"}}}, "required": ["values"]}}',
                "What is the median of 4.5, 1 and 9?",
            ),
            {"name": "stats.median", "arguments": {"values": [4.5, 1, 9]}},
        ),
    ],
)
