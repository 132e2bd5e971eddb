"""From a user's options to answers: default sizes and SLOs, metrics, and one module for each question."""
