"""Checks of a set-up. Each returns findings, and each finding comes with its fix."""
