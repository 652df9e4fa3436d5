"""One self-contained page from stored results."""
