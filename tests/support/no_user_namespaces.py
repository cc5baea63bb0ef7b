"""Runs its arguments as on a machine whose user.max_user_namespaces is 0. It needs root.

The kernel then answers ENOSPC. That limit cannot be set for some processes alone, but from inside
a user namespace, where a setuid runtime cannot work. So a seccomp filter gives the same answer.
"""

import ctypes
import errno
import os
import sys

ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
NO_NEW_PRIVILEGES = 3
MASKED_EQUAL = 7
CLONE_NEWUSER = 0x10000000


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def main():
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))

    def refuse(call, error, *comparisons):
        number = seccomp.seccomp_syscall_resolve_name(call)
        count = len(comparisons)
        assert seccomp.seccomp_rule_add(rules, FAIL_WITH | error, number, count, *comparisons) == 0

    asks_for_one = Comparison(0, MASKED_EQUAL, CLONE_NEWUSER, CLONE_NEWUSER)
    refuse(b"unshare", errno.ENOSPC, asks_for_one)
    refuse(b"clone", errno.ENOSPC, asks_for_one)
    refuse(b"clone3", errno.ENOSYS)  # a filter cannot read its flags. Callers then use clone.
    assert seccomp.seccomp_attr_set(rules, NO_NEW_PRIVILEGES, 0) == 0  # setuid must still work
    assert seccomp.seccomp_load(rules) == 0
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
