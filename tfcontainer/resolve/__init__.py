"""The first part of a build: the user's files and a stack give one lock.

Start at `resolve`. It takes the `saved_lock`, if that still serves the `inputs`. Otherwise
`stack_choice` runs a `stack_search`, and `conflict_report` explains one that fails.
`lock_changes` says what has moved.
"""
