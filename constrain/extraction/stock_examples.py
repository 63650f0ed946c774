"""Examples of the form of an answer, for a caller who has few or none. They are model-written, and all is invented."""

from typing import Any

_TEXT: dict[str, Any] = {"type": "string"}
_NUMBER = {"type": "number"}
_BOOLEAN = {"type": "boolean"}
_DATE = {"type": "string", "format": "date"}


def _record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


STOCK_EXAMPLES: list[tuple[dict[str, Any], str, Any]] = [
    (
        _record(colour=_TEXT, vehicle=_TEXT, driver=_TEXT, road=_TEXT, speed=_NUMBER, day=_TEXT, lights_on=_BOOLEAN),
        "We saw a blue delivery van on Harbour Road last Friday. It had no lights on.",
        {"colour": "blue", "vehicle": "delivery van", "road": "Harbour Road", "day": "last Friday", "lights_on": False},
    ),
    (
        _record(
            vessel=_TEXT,
            arrival_date=_DATE,
            departure_date=_DATE,
            captain=_TEXT,
            inspected=_BOOLEAN,
            insured=_BOOLEAN,
            cargo={"type": "array", "items": _record(goods=_TEXT, tonnes=_NUMBER)},
        ),
        "The Grey Heron docked on 3 May 2021 with 40 tonnes of barley and 1,250 tonnes of salt. She was inspected.",
        {
            "vessel": "Grey Heron",
            "arrival_date": "2021-05-03",
            "inspected": True,
            "cargo": [{"goods": "barley", "tonnes": 40}, {"goods": "salt", "tonnes": 1250}],
        },
    ),
    (
        _record(symptom=_TEXT, medicine=_TEXT, doctor=_TEXT, severity={"enum": ["mild", "severe"]}),
        "Thanks, is there any parking at the clinic?",
        {},
    ),
    (
        _record(author=_TEXT, book_title=_TEXT, language=_TEXT, publisher=_TEXT, format=_TEXT, copies=_NUMBER),
        "Find two paperback copies of A Winter at Sea by Ines Moreau",
        {"copies": 2, "format": "paperback", "book_title": "A Winter at Sea", "author": "Ines Moreau"},
    ),
]
