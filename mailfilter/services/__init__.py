"""Application logic that the command line, the daemon and the web console share."""
