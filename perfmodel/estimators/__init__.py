"""The four L_r estimators and γ, and the bundle that stores them with their step-time model."""
