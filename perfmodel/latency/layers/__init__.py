"""A model's step time, summed over its layers: from kernel fits, or from timings of the layers themselves."""
