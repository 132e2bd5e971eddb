"""Papers, run again. Each has a subpackage, and the modules here are what they share."""
