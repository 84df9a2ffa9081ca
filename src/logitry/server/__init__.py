"""OpenAI's protocol and the HTTP server. Only `app`, `middleware` and `run` import the web libraries."""
