"""The build's first step: the user's files and a stack give one lock.

Start at `resolve`. It takes the `saved_lock`, which remembers its `inputs`, if `freshness` finds
that it still serves. Otherwise `stack_choice` runs a `stack_search`, and `conflict_report` explains
one that fails. `lock_changes` says what has moved.
"""
