"""Step times from what the clients of a whole server saw."""
