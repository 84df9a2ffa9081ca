"""What quantised weights and adapters cost, in time, memory and accuracy."""
