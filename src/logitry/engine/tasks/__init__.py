"""What a request asks of the model. Each task is a kind of Group."""
