"""What a routine returns. These lie apart from `program.py`, which a start from the cache never imports."""

# What a routine returns when it does not succeed with 0. A failed check gives its number, from 1.
NO_MEMORY = -1
WRONG_GUESS = -2
RAISED = -3  # by a Python callback or signal handler
FAILED_IN_BODY = -4
