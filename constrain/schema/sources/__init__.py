"""The forms that a schema comes in: JSON, YAML, Python types, and the wrappers of providers' APIs."""
