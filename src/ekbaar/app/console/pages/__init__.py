"""One module for each section of the console. Each lists its routes in `ROUTES`."""
