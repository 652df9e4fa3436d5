"""Before any data: what a design can show, and how many subjects that takes."""
