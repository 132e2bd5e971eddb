"""The evaluation of Cascade (arXiv:2608.06557)."""
