"""conda and PyPI packages, from their names to their unpacked archives.

`user_requirements` and `lock` are the types that resolving takes and gives. `downloads` fetches
what a lock names, and `conda_archive` and `wheel_archive` unpack it.
"""
