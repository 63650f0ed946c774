"""Make what another system wrote valid, and change as little of it as can be.

Syntax is mended without a model. For a schema, the model then writes only the values that are wrong or missing. Any
other sketch it rewrites whole, which is the method of "Sketch-Guided Constrained Decoding".

Invariant: the result is valid as `validate` judges it, and each value that is not the sketch's is an intervention.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

from constrain.api.explain import explained
from constrain.api.generate import generate
from constrain.api.generation import Generation, OutputError
from constrain.api.interventions import Intervention
from constrain.api.job import DEFAULT_MAX_TOKENS, check_arguments, prepare
from constrain.api.mending import Loops, check_mending
from constrain.chat.prompting import encode_prompt, usual_tokens
from constrain.constraints import Constraint, JsonSchema, Tools
from constrain.constraints.base import check_parts, walk
from constrain.constraints.combinations import split_checks
from constrain.constraints.json_schema import read_exactly
from constrain.constraints.overlong import check_ending
from constrain.constraints.tools import in_own_form
from constrain.decoders.base import Decoder
from constrain.decoders.diffusion.denoising import Diffusion
from constrain.decoders.sampling.greedy import Greedy
from constrain.guard import guarded
from constrain.limits import Limits, checked_limits
from constrain.models.loading import load_or_reuse
from constrain.models.masked import MaskedModel
from constrain.models.prompts import Prompt
from constrain.models.protocol import Model
from constrain.repairing import holes, sketches
from constrain.repairing.dictation import Dictation
from constrain.repairing.loose_json import FENCED, Found, find_values
from constrain.repairing.pins import Pinner, Plan
from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_syntax import JsonNode
from constrain.schema.sources.json_text import Lines
from constrain.validation import judge_for, trees
from constrain.validation.values import json_path

_FOR_JSON = "Repeat this JSON exactly, fixing only its syntax:"
_FOR_TEXT = "Repeat this exactly, fixing only its mistakes:"


def repair(
    model: Any,
    constraint: object,
    sketch: str,
    *,
    instruction: str | None = None,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = False,
    limits: Limits | None = None,
    loops: Loops | None = None,
    retries: int = 0,
    explain: bool = False,
) -> Generation:
    """Return `sketch`, made valid. `interventions` lists what was rewritten, added, dropped or found truncated.

    `constraint` is a constraint, or anything that `JsonSchema` takes. `model` is loaded only if a value has to be
    written. If it is None, that raises `OutputError`, as does a sketch that is cut off. `instruction` replaces the
    request that stands before the sketch in the prompt. The other options are those of `generate`.
    """
    if not isinstance(sketch, str):
        raise TypeError(f"sketch: {type(sketch).__name__} is the wrong type. Pass text, or json.dumps(value).")
    if not isinstance(constraint, Constraint):
        # In the declared order, a model that follows the sketch would lose the optional keys that it passes over.
        constraint = JsonSchema(constraint, key_order="any", limits=limits)
    check_arguments(decoder, max_tokens)
    check_parts(constraint, limits)
    if len(sketch) <= checked_limits(limits).instance_length:  # A longer one may be valid as it is.
        check_ending(constraint, limits)
    constraint = in_own_form(constraint, None, None)  # The sketch is another system's, and not in this model's form.
    check_mending(loops, retries, decoder, split_checks(constraint)[0])
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "seed": seed, "limits": limits}
    options |= {"loops": loops, "retries": retries}
    job = _Repair(model, constraint, sketch, instruction, schema_in_prompt, options)
    return job.explained(job.run()) if explain else job.run()


class _Repair:
    def __init__(
        self,
        model: Any,
        constraint: Constraint,
        sketch: str,
        instruction: str | None,
        schema_in_prompt: bool,
        options: dict[str, Any],
    ) -> None:
        """`options` go to every call that generates."""
        self._model, self._constraint, self._sketch, self._options = model, constraint, sketch, options
        self._instruction, self._schema_in_prompt = instruction, schema_in_prompt
        self._masked, self._checks = split_checks(constraint)
        self._limits = checked_limits(options["limits"])
        self._judge = judge_for(constraint, self._limits)
        self._prompt_ids: list[int] = []

    def run(self) -> Generation:
        if self._judge(self._sketch):
            return self._result(self._sketch, [])
        if isinstance(self._masked, JsonSchema):
            return self._mend_json(self._masked)
        for text in filter(None, [sketches.fenced_text(self._sketch), self._sketch]):
            for mended in text, self._with_strict_json(text):
                if self._judge(mended):
                    return self._result(mended, [])
        return self._rewrite()

    def explained(self, result: Generation) -> Generation:
        """The model reads the whole result, kept text included, under the reading that takes any spelling."""
        if not result.token_ids:
            return replace(result, removed_mass=[], wanted_tokens=[])
        options = dict(self._options)
        options.update(max_tokens=len(result.token_ids) + DEFAULT_MAX_TOKENS, explain=True)
        exact = reduce(and_, self._checks, guarded(self._limits, read_exactly, self._masked))
        job = prepare(self._model, exact, self._prompt_ids, **options)
        return explained(result, job.request, job.open_session())

    def _with_strict_json(self, text: str) -> str:
        """For a constraint that has JSON among other text, such as `Tools`."""
        if not any(isinstance(part, JsonSchema | Tools) for part in walk(self._masked)):
            return text
        for found in reversed(guarded(self._limits, find_values, text)):
            if found.cut is None:
                text = text[: found.start] + trees.dump(found.root) + text[found.end :]
        return text

    def _mend_json(self, schema: JsonSchema) -> Generation:
        judge = judge_for(schema, self._limits) if self._checks else self._judge
        best, others = sketches.choose_value(self._sketch, schema, judge, self._limits)
        if len(best) > 1 and self._model is None:
            problem = f"{len(best)} JSON values could be the one that is meant: this, and one at {self._place(best[1])}"
            raise self._refusal(self._place(best[0]), problem)
        if len(best) != 1:
            return self._rewrite()
        root, start, end, cut = best[0]
        changes = [("", "dropped", self._sketch[each.start : each.end]) for each in others]
        faults = sketches.first_faults(root, judge)
        if self._model is None and (cut or faults):
            node, fault = (cut, "the text is cut off here") if cut else next(iter(faults.items()))
            raise self._refusal(json_path(node), fault)
        if cut is not None:
            changes.append((trees.pointer(cut), "truncated", ""))
        if repeats := holes.drop_repeats(faults):
            changes, faults = changes + repeats, sketches.first_faults(root, judge)
        if faults and not trees.is_container(root):
            return self._rewrite()
        if faults:
            return self._fill(schema, root, faults, changes, judge)
        for text in self._sketch[start:end], trees.dump(root, self._space):
            if self._judge(text):
                return self._result(text, changes)
        return self._rewrite()  # A `Check` refuses it, and does not say where.

    def _fill(
        self,
        schema: JsonSchema,
        root: JsonNode,
        faults: dict[JsonNode, str],
        changes: list[holes.Change],
        judge: sketches.Judge,
    ) -> Generation:
        refused, may_abridge = set[JsonNode](), not self._options["retries"]  # A validator has to see the whole value.
        while True:
            with holes.abridged(root, faults, judge) if may_abridge else nullcontext():
                pinner = Pinner(schema, root, self._limits)
                plan = pinner.plan(faults, refused)
                written = self._write(root, pinner, plan)
                edits = holes.edits_of(root, plan, json_syntax.read(written.text).root or root)
            # The solver knows only the schema. `validate` also judges spelling, and lets a type judge for itself.
            needed = edits._replace(replaced={node: new for node, new in edits.replaced.items() if node in faults})
            for attempt in [edits] if needed == edits else [needed, edits]:
                value, kept, more = holes.edited(root, attempt)
                if not (left := sketches.first_faults(value, judge)):
                    break
            if (
                stubborn := {kept[each] for each in left if each in kept and not trees.is_container(each)}
                & faults.keys()
            ):
                refused |= stubborn
            elif left and may_abridge and len(kept) > len(plan.kept):  # The items that were left out do matter.
                may_abridge = False
            else:
                break
        text = trees.dump(value, self._space)
        if not (report := self._judge(text)):
            raise OutputError("output", f"the repair is not valid ({report})", "Retry. The output is in .text", text)
        return self._result(text, changes + more, written)

    def _write(self, root: JsonNode, pinner: Pinner, plan: Plan) -> Generation:
        """A value that follows the plan."""
        if len(stretches := holes.stretches(root, plan)) == 1:
            return _unwritten(stretches[0])
        plan, pinned = pinner.writable(plan)
        if self._options["retries"]:
            pinned.document = pinned.document.parsed_as(pinner.schema.document)
        stretches = holes.stretches(root, plan)
        model = self._model = load_or_reuse(self._model)
        options = dict(self._options)
        if options["max_tokens"] is None:
            options["max_tokens"] = len(usual_tokens(model, "".join(stretches), "sketch")) + DEFAULT_MAX_TOKENS
        if not isinstance(model, MaskedModel):
            options["decoder"] = options["decoder"] or Greedy()  # Drafts would have the model read the kept text too.
        job = prepare(model, reduce(and_, self._checks, pinned), self._encoded(trees.dump(root)), **options)
        session = job.open_session()
        if not isinstance(job.decoder, Diffusion):
            session = Dictation(model, session, stretches, job.spell)
        return job.run(job.decoding(), session)

    def _rewrite(self) -> Generation:
        if self._model is None:
            fence = FENCED.search(self._sketch)  # The fault that matters is inside it.
            inner = fence[1] if fence and not self._judge(fence[1]) else self._sketch
            lines = self._sketch.count("\n", 0, fence.start(1)) if fence and inner is not self._sketch else 0
            error = self._judge(inner).errors[0]
            raise self._refusal(f"line {lines + error.line}, column {error.column}", error.message)
        self._model = load_or_reuse(self._model)
        written = generate(self._model, self._constraint, self._encoded(self._sketch), **self._options)
        return replace(written, interventions=[Intervention("", "rewritten", self._sketch), *written.interventions])

    def _result(self, text: str, changes: Sequence[holes.Change], written: Generation | None = None) -> Generation:
        try:
            value = guarded(self._limits, read_exactly, self._masked).parse(text)
        except ValueError as error:  # pydantic's ValidationError is one.
            problem = f"it satisfies the schema but fails the type's validation ({error})"
            raise OutputError(
                "output", problem, "State the rule in the schema. The output is in .text", text
            ) from error
        written = written or _unwritten(text)
        if written.token_ids and text != written.text:
            written = replace(written, token_ids=list(usual_tokens(self._model, text, "sketch")))
        interventions = [Intervention(*change) for change in changes] + written.interventions
        return replace(written, text=text, value=value, interventions=interventions)

    @property
    def _space(self) -> str:
        return "" if isinstance(self._masked, JsonSchema) and self._masked._reading.whitespace == "compact" else " "

    def _place(self, found: Found) -> str:
        return "line {}, column {}".format(*Lines(self._sketch).place(found.start))

    def _refusal(self, place: str, problem: str) -> OutputError:
        return OutputError(
            f"sketch, {place}", problem, "Correct it, or pass a model. The sketch is in .text", self._sketch
        )

    def _encoded(self, sketch: str) -> list[int]:
        shown = self._masked if self._schema_in_prompt else None
        self._prompt_ids = encode_prompt(self._model, self._prompt(self._model, sketch), shown)
        return self._prompt_ids

    def _prompt(self, model: Model, sketch: str) -> Prompt:
        sketch = sketch.encode(errors="replace").decode()  # No tokenizer takes a lone surrogate.
        if not model.reads_text:
            if self._instruction:
                raise TypeError("instruction: this FunctionModel cannot read text. Give it encode=...")
            return _as_tokens(model, sketch)
        usual = _FOR_JSON if isinstance(self._masked, JsonSchema) else _FOR_TEXT
        instruction = usual if self._instruction is None else self._instruction
        return f"{instruction}\n\n{sketch}" if instruction else sketch


def _unwritten(text: str) -> Generation:
    return Generation(
        text=text, value=None, token_ids=[], logprob=0.0, log_weight=0.0, model_calls=0, finish="complete"
    )


def _as_tokens(model: Model, sketch: str) -> list[int]:
    if (tokens := model.vocabulary.trie.tokenize(sketch.encode())) is None:
        raise TypeError("sketch: this FunctionModel cannot read text, nor do its tokens spell it. Give it encode=...")
    return list(tokens)
