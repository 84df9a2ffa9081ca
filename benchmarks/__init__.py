"""Measurements of Logitry, which docs/performance.md lists. Run each as a module from the root of the checkout."""
