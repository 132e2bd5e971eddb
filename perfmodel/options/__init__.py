"""Each option, declared once. Flags, scenario keys and Python keywords derive from it."""
