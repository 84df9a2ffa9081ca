"""Other engines: their environments, their models' files, and the processes in which they run."""
