"""One module for each screen. A handler parses the request, calls a service and picks a template."""
