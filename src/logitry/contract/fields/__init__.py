"""The values of SamplingParams' fields that are more than a number or a word, each with its check."""
