"""A request's body: its JSON, its fields and its limits, and the errors that refuse it."""
