import datetime
import functools
import re
from typing import Literal

import pytest
import torch
from pydantic import BaseModel, Field

from constrain import BudgetError, Choice, FunctionModel, JsonSchema, Regex, generate, generate_json
from constrain.models.prompts import as_messages


class Guest(BaseModel):
    name: str
    age: int = Field(ge=18, le=120)
    email: str | None = None


class Booking(BaseModel):
    guest: Guest
    room: Literal["single", "double", "suite"]
    arrival: datetime.date
    price: float = Field(gt=0, le=5000)


def test_a_nested_model_is_valid_at_any_budget(smollm2_model):
    request = "As JSON: Ada Lovelace, 36, ada@example.org, booked a suite from 2025-06-01 at 249.50 a night."
    session = smollm2_model.start(smollm2_model.encode(as_messages(request)))
    logits = functools.cache(session.logits)  # The budgets share most of their prefixes.
    model = FunctionModel(smollm2_model.vocabulary, lambda ids: logits(tuple(ids)))
    schema = JsonSchema(Booking)
    free = generate(model, schema, max_tokens=200)
    assert (free.finish, free.value.guest.name) == ("complete", "Ada Lovelace")
    with pytest.raises(BudgetError) as error:
        generate(model, schema, max_tokens=1)
    minimum = error.value.needed
    assert minimum < len(free.token_ids) - 10
    with pytest.raises(BudgetError):
        generate(model, schema, max_tokens=minimum - 1)
    for budget in [
        *range(minimum, len(free.token_ids) - 2, 4),
        *range(len(free.token_ids) - 2, len(free.token_ids) + 4),
    ]:
        result = generate(model, schema, max_tokens=budget)
        assert Booking.model_validate_json(result.text, strict=True) == result.value
        assert len(result.token_ids) <= budget
        assert (result.finish == "complete") == (result.token_ids == free.token_ids)


def test_no_prompt_is_needed(smollm2_model):
    class Answer(BaseModel):
        colour: Literal["red", "green"]

    assert isinstance(generate_json(smollm2_model, Answer), Answer)


@pytest.mark.parametrize("name", ["smollm2", "t5"])
def test_a_constraint_that_never_binds_changes_nothing(request, name):
    model = request.getfixturevalue(f"{name}_model")
    prompt = "Translate to German: Good morning!" if name == "t5" else "What is the capital of France?"
    prompt_ids = model.encode(as_messages(prompt))
    plain = model.network.generate(
        torch.tensor([prompt_ids]), max_new_tokens=40, output_logits=True, return_dict_in_generate=True
    )
    ids = plain.sequences[0, -len(plain.logits) :].tolist()
    result = generate(model, Regex("(?s).*"), prompt, max_tokens=40)
    assert (result.token_ids, result.finish) == (ids[:-1], "complete")
    assert result.text == model.tokenizer.decode(ids, skip_special_tokens=True)
    logprobs = [logits[0].log_softmax(-1)[token].item() for logits, token in zip(plain.logits, ids, strict=True)]
    assert result.logprob == pytest.approx(sum(logprobs), abs=1e-3)


def test_an_encoder_decoder_model_reads_its_prompt(t5_model):
    for review, label in [("I loved it", "positive"), ("It was awful", "negative")]:
        prompt = f"Is this review positive or negative? {review}."
        assert generate(t5_model, Choice(["positive", "negative"]), prompt).text == label


def test_the_extraction_example(run_example):
    lines = run_example("extract_record")
    assert re.fullmatch(r"/joined +2024-03-18 +[01]\.\d\d +'18 March 2024' at 70", lines[7])
    assert lines[-1] == (
        "Employee(name='Maria Lopez', age=34, job='engineer', city='Lisbon', joined=datetime.date(2024, 3, 18), "
        "phone=None)"
    )
