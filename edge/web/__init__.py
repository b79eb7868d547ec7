"""The HTTP API, the console and the visitor's screen. Importing the package loads no web framework."""
