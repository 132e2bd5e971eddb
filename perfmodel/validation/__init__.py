"""Predictions beside measurements of real servers, and the host overheads that those imply."""
