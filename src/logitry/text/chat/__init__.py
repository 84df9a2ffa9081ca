"""From a conversation to a prompt, and the conventions by which a model thinks and calls tools."""
