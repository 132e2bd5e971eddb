"""Results as pages and figures. Nothing here computes a result."""
