"""The runtimes that an engine can use, behind one interface."""
