"""Extract a typed record from a sentence with a small instruct model, with where each value came from."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field

import constrain

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = "Maria Lopez, a 34-year-old engineer who lives in Lisbon, joined us on 18 March 2024."


class Employee(BaseModel):
    name: str = Field(max_length=40)
    age: int = Field(ge=16, le=99)
    job: Literal["designer", "engineer", "manager"]
    city: str
    joined: datetime.date
    phone: str | None = None


def main() -> None:
    model = constrain.load(MODEL, dtype="float32")  # Many CPUs are slow at bfloat16, this model's own type.
    result = constrain.extract(model, Employee, SENTENCE)
    print(f"{SENTENCE}\n\n{'field':9}{'value':14}{'probability':13}from the text")
    for pointer, field in result.fields.items():
        quote = f"{SENTENCE[slice(*field.span)]!r} at {field.span[0]}" if field.span else ""
        print(f"{pointer:9}{field.value!s:14}{field.probability:<13.2f}{quote}".rstrip())
    print(f"\n{result.value!r}")


if __name__ == "__main__":
    main()
