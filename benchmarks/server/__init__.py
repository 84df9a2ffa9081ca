"""The server, over HTTP on loopback."""
