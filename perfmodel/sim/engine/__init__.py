"""The event loop, a replica's steps and a request's stages. Every choice is left to the policy."""
