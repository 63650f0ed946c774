"""Decoders that look for the most probable valid outputs."""
