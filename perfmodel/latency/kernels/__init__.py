"""Timing tables of single kernels, and the boosted fits over a roofline that are made from them."""
