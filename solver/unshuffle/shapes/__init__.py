"""Symbolic shapes: how much is known of them decides how many shuffles can go."""
