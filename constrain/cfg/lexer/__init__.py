"""Terminals: what each matches, and which tokens fit inside it."""
