"""Decoders that choose one token at a time and never take it back."""
