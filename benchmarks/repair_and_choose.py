"""Count what a small model gets right with `repair` and with `choose`. All cases are model-written and model-labelled.

python benchmarks/repair_and_choose.py [MODEL]
"""

import sys

import constrain

STRING, INTEGER, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


PERSON = record(name=STRING, age=INTEGER, city=STRING)
ORDER = record(id=STRING, items={"type": "array", "items": record(product=STRING, quantity=INTEGER)}, paid=BOOLEAN)
BOOK = record(title=STRING, year=INTEGER, tags={"type": "array", "items": STRING})
TICKET = record(summary=STRING, priority={"enum": ["low", "medium", "high"]}, hours=NUMBER)
CONTACT = {"type": "object", "properties": {"name": STRING, "email": STRING, "phone": STRING, "active": BOOLEAN}}

# The fault, the schema, the sketch, and the values that it was meant to hold, in the schema's order.
SKETCHES = [
    (
        "fence",
        PERSON,
        '```json\n{\n  "name": "Maria Lopez",\n  "age": 34,\n  "city": "Lisbon"\n}\n```',
        ("Maria Lopez", 34, "Lisbon"),
    ),
    (
        "trailing commas",
        BOOK,
        '{"title": "Dune", "year": 1965, "tags": ["desert", "politics",],}',
        ("Dune", 1965, ["desert", "politics"]),
    ),
    (
        "single quotes",
        ORDER,
        "{'id': 'A-1042', 'items': [{'product': 'lamp', 'quantity': 2}], 'paid': False}",
        ("A-1042", [{"product": "lamp", "quantity": 2}], False),
    ),
    (
        "cut off",
        BOOK,
        '{"title": "The Left Hand of Darkness", "year": 1969, "tags": ["winter", "envoy"',
        ("The Left Hand of Darkness", 1969, ["winter", "envoy"]),
    ),
    ("cut off in a string", PERSON, '{"name": "Ivo Novak", "age": 41, "city": "Prague', ("Ivo Novak", 41, "Prague")),
    (
        "cut off after a comma",
        BOOK,
        '{"title": "Emma", "year": 1815, "tags": ["manners", "village", ',
        ("Emma", 1815, ["manners", "village"]),
    ),
    ("wrong types", PERSON, '{"name": "Kenji Sato", "age": "58", "city": ["Osaka"]}', ("Kenji Sato", 58, "Osaka")),
    (
        "prose around it",
        TICKET,
        'Sure! Here it is:\n{"summary": "Login times out", "priority": "high", "hours": 2.5}\nAnything else?',
        ("Login times out", "high", 2.5),
    ),
    (
        "bare keys",
        TICKET,
        '{summary: "Fix typo in footer", priority: "LOW", hours: 0.5} // quick one',
        ("Fix typo in footer", "low", 0.5),
    ),
    (
        "other keys",
        PERSON,
        '{"City": "Nairobi", "full_name": "Amina Otieno", "Age": 27}',
        ("Amina Otieno", 27, "Nairobi"),
    ),
    ("YAML", BOOK, "title: Solaris\nyear: 1961\ntags:\n  - ocean\n  - memory", ("Solaris", 1961, ["ocean", "memory"])),
    (
        "missing commas",
        ORDER,
        '{"id": "B-7" "items": [{"product": "kettle" "quantity": "3"}] "paid": "yes"}',
        ("B-7", [{"product": "kettle", "quantity": 3}], True),
    ),
    (
        "optional keys out of order",
        CONTACT,
        "{'active': True, 'phone': '555-0134', 'name': 'Li Wei', 'email': 'li@example.com'}",
        ("Li Wei", "li@example.com", "555-0134", True),
    ),
    (
        "a repeated item",
        ORDER,
        "{'id': 'C-3', 'items': [{'product': 'mug', 'quantity': 2}, {'product': 'mug', 'quantity': 2}], 'paid': 'no'}",
        ("C-3", [{"product": "mug", "quantity": 2}] * 2, False),
    ),
    (
        "a word for a number",
        PERSON,
        '{"name": "Omar Haddad", "age": "45 years", "city": "Amman"}',
        ("Omar Haddad", 45, "Amman"),
    ),
    (
        "quotes in a string",
        TICKET,
        '{"summary": "The "Save" button is grey", "priority": "medium", "hours": 1}',
        ('The "Save" button is grey', "medium", 1),
    ),
]

REVIEWS = {
    "positive": [
        "A wonderful film. I loved every minute of it.",
        "The battery lasts all week and the screen is gorgeous.",
        "Friendly staff, a spotless room and a great breakfast.",
        "I expected little, and it turned out to be my favourite book this year.",
        "Arrived early and works perfectly.",
        "The best pizza I have had outside Naples.",
    ],
    "negative": [
        "A dull, badly acted mess. I walked out.",
        "It stopped charging after two days.",
        "The room smelled of smoke and nobody cared.",
        "I wanted to like it, but the plot makes no sense.",
        "Cheap plastic that cracked at once. Avoid.",
        "We waited an hour for cold soup.",
    ],
}
QUESTIONS = [
    "Is this review positive or negative?\n\n{}",
    "Review: {}\n\nIs the review positive or negative? Answer with one word.",
    "Classify the sentiment of this review as positive or negative.\n\nReview: {}\nSentiment:",
]


def count_repairs(model):
    right = unaided = calls = 0
    for fault, schema, sketch, values in SKETCHES:
        repaired = constrain.repair(model, schema, sketch, max_tokens=80)
        unaided, calls = unaided + (repaired.model_calls == 0), calls + repaired.model_calls
        # A key that the schema does not declare is valid, and stays.
        if [repaired.value.get(key) for key in schema["properties"]] == list(values):
            right += 1
        else:
            print(f"  {fault}: {repaired.text}")
    print(f"repair: {right} of {len(SKETCHES)} have the intended values")
    print(f"  {unaided} needed no model, and the rest {calls} calls")


def count_labels(model, question, spell):
    options = [spell(label) for label in REVIEWS]
    whole = masked = 0
    for label, reviews in REVIEWS.items():
        for prompt in map(question.format, reviews):
            odds = constrain.choose(model, options, prompt)
            whole += max(odds, key=odds.get) == spell(label)
            masked += constrain.generate(model, constrain.Choice(options), prompt).text == spell(label)
    print(f"choose {whole}, masking {masked} of {sum(map(len, REVIEWS.values()))}: {options} after {question!r}")


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    model = constrain.load(name, dtype="float32")
    count_repairs(model)
    for question in QUESTIONS:
        for spell in str.lower, str.capitalize:
            count_labels(model, question, spell)


if __name__ == "__main__":
    main(*sys.argv[1:])
