"""Every target, by name."""

from fuzz import documents, grammars, json_texts, regexes, schemas

TARGETS = {
    "json": json_texts.SYNTAX,
    "partial-json": json_texts.PARTIAL,
    "ecma": regexes.ECMA,
    "python": regexes.PYTHON,
    "rust": regexes.RUST,
    "gbnf": grammars.GBNF,
    "lark": grammars.LARK,
    "llguidance": grammars.LLGUIDANCE,
    "yaml": documents.YAML_TEXT,
    "wrappers": documents.WRAPPERS,
    "translation": schemas.TRANSLATION,
}
