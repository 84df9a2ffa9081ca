"""Batch jobs: OpenAI's Batch lines in and out."""
