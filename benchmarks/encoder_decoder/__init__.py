"""Translation and summaries on real weights and real text."""
