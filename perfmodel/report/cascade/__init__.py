"""The report of the Cascade reproduction."""
