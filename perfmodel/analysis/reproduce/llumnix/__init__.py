"""The evaluation of K-tier Llumnix (arXiv:2608.16336)."""
