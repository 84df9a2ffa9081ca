"""The kernels. Importing one of these modules compiles it, so only library.py does, when its cache is empty."""
