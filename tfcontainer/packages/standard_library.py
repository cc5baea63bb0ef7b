"""Knows the standard library's modules, in any Python that a project may have been written for."""

import sys

_NOT_IN_EVERY_PYTHON_3 = """
    aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils
    dummy_threading formatter imghdr imp lib2to3 macpath mailcap msilib nis nntplib ossaudiodev
    parser pipes smtpd sndhdr spwd sunau symbol telnetlib tomllib uu xdrlib
"""
_OF_PYTHON_2 = """
    __builtin__ BaseHTTPServer commands ConfigParser cookielib copy_reg cPickle cStringIO HTMLParser
    httplib md5 Queue sets SimpleHTTPServer SocketServer StringIO thread tkFileDialog Tkinter
    tkMessageBox urllib2 urlparse xmlrpclib
"""
MODULES = sys.stdlib_module_names.union(_NOT_IN_EVERY_PYTHON_3.split(), _OF_PYTHON_2.split())
_IN_LOWER_CASE = frozenset(map(str.lower, MODULES))


def is_module(name: str) -> bool:
    """Whether a package's name, in any letter case, is that of such a module or a part of one."""
    return name.lower().partition(".")[0] in _IN_LOWER_CASE
