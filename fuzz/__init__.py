"""Fuzz the parsers with atheris: `python -m fuzz [TARGET] [--seconds N]`. This package is not shipped."""
