"""The names, arguments and flags that programs may rely on, as plain data."""

import ast
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import typer

import constrain

MODULES = ["constrain", "constrain.decoders", "constrain.decoders.drafters", "constrain.models", "tokenizer_index"]
# These import their hosts, which the tests do not install. Their source is read instead.
HOST_NAMES = {
    "llama_cpp": ["LogitsProcessor", "create_chat_completion", "create_completion"],
    "mlx": ["LogitsProcessor"],
    "ray": ["generate_dataset"],
    "sglang": ["register"],
    "vllm": ["LogitsProcessor"],
}
COMMANDS = {"constrain": "constrain.cli", "jsonschemabench": "jsonschemabench.commands"}
# The library calls these on its own objects. The manual offers none of them.
INTERNAL_METHODS = {"decode", "decode_many", "denoise", "distribution", "draft", "draw", "pick", "start", "step"}
# "hermes" for every model gave wrong results. It is still what the default means where no template says otherwise.
CORRECTED_DEFAULTS = {("constrain.Tools", "format")}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def public_surface():
    """For each name, its parameters as `[name, kind, default]`, or None if it is not called."""
    surface = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            surface |= _described(f"{module.__name__}.{name}", getattr(module, name))
    for host, names in HOST_NAMES.items():
        path = Path(constrain.__file__).parent / "integrations" / f"{host}.py"
        tree = ast.parse(path.read_text() if path.exists() else "")
        for node in tree.body:
            if getattr(node, "name", None) in names:
                surface[f"constrain.integrations.{host}.{node.name}"] = _parameters_in_source(node)
    for program, module in COMMANDS.items():
        for name, command in typer.main.get_command(import_module(module).app).commands.items():
            surface[f"{program} {name}"] = [row for parameter in command.params for row in _flags(parameter)]
    return surface


def breaks(released, current):
    """How a program written against one surface can fail against another."""
    found = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        old, new = released[name] or [], current[name] or []
        found += [
            f"{name}: {row[0]} is gone, or has another default"
            for row in old
            if not _is_kept(row, new) and (name, row[0]) not in CORRECTED_DEFAULTS
        ]
        old_names = {row[0] for row in old}
        found += [f"{name}: {row[0]} is new and required" for row in new if row[0] not in old_names and not row[2]]
        order = [row[0] for row in old if row[1] in POSITIONAL]
        if [row[0] for row in new if row[1] in POSITIONAL][: len(order)] != order:
            found.append(f"{name}: its positional arguments have moved")
    return sorted(found)


def _is_kept(row, rows):
    return any(name == row[0] and (default == row[2] or not row[2]) for name, _, default in rows)


def _described(name, value):
    described = {name: _parameters(value)}
    if not inspect.isclass(value):
        return described
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    ours = [base for base in value.__mro__ if base.__module__.startswith(("constrain", "tokenizer_index"))]
    described |= {f"{name} is a {base.__name__}": None for base in value.__mro__[1:-1] if base.__module__ == "builtins"}
    for member in [*fields, *(member for base in ours for member in vars(base))]:
        is_operator = member in ("__call__", "__add__", "__and__", "__or__", "__len__")
        is_internal = member.startswith("_") or (member in INTERNAL_METHODS and name.startswith("constrain"))
        if is_operator or not is_internal:
            described[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    if value in (constrain.Matcher, constrain.CompiledConstraint):  # Only `compile` can make their arguments.
        described[name] = None
    return described


def _parameters(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, _default(each)] for each in parameters]


def _default(parameter):
    """Empty if the argument is required."""
    if parameter.kind.name.startswith("VAR_"):
        return "any"
    if parameter.default is parameter.empty:
        return ""
    is_plain = isinstance(parameter.default, str | int | float | tuple | None)
    return repr(parameter.default) if is_plain else type(parameter.default).__name__


def _parameters_in_source(node):
    if isinstance(node, ast.ClassDef):
        (node,) = [each for each in node.body if getattr(each, "name", None) == "__init__"]
    arguments = node.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    rows = [(each, "POSITIONAL_OR_KEYWORD", default) for each, default in zip(arguments.args, defaults, strict=True)]
    rows += [(each, "KEYWORD_ONLY", to) for each, to in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return [[each.arg, kind, ast.unparse(default) if default else ""] for each, kind, default in rows]


def _flags(parameter):
    kind = "POSITIONAL_ONLY" if parameter.param_type_name == "argument" else "KEYWORD_ONLY"
    default = "" if parameter.required else repr(getattr(parameter.default, "value", parameter.default))
    return [[flag, kind, default] for flag in (*parameter.opts, *parameter.secondary_opts)]
