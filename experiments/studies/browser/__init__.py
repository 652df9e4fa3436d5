"""From a design to an experiment that people run in a browser, and a server for the lab."""
