"""Blocks of trials that share a hidden prior, so that past targets say something of the next."""
