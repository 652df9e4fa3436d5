"""For those who have data: reading, describing, comparing and fitting."""
