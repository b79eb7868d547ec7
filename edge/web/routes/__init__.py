"""The routes, a module for each topic. They parse, call the same code as the command line, and present."""
