"""The spec's ops on a torch device, one in each file. `residual.OPS` lists them.

An op is built from its record and a Loader. It is called with its normalised input and the Stream, and returns its
update, [queries, width].
"""
