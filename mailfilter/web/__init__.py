"""The web console: pages rendered on the server over the services, with no logic of their own."""
