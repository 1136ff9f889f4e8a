"""The supervisor and the processes under it."""
