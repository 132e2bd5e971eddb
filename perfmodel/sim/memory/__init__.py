"""KV memory: blocks and prefixes in each KV tier (HBM, DRAM and NVMe), and the transfers between them."""
