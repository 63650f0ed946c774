"""Rules: an Earley recogniser, and the engine's states on top of it."""
