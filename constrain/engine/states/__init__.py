"""States that every front end can use: text, choice, repetition and intersection."""
