"""HTTP: who is answered, and passing requests to the service and replies back."""
