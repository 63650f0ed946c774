"""Decoders that run another decoder on fewer model calls."""
