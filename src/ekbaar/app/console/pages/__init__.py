"""One module for each section of the console. Each registers its routes with the decorators in `routing`."""
