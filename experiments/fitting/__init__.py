"""Reading a lab's trials, and fitting stopping models to them."""
