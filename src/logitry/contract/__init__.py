"""What callers give and get: the parameters, options, results and errors, with their checks and limits."""
