"""What the server, batch jobs and the command line share: loading, the dialects and tool calls. No HTTP."""
