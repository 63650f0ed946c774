"""The notations of grammars, read into plain data."""
