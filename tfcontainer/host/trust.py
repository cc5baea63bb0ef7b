"""The one rule for which certificate authorities to trust: ours, uv's and rattler's.

As for pip, they add up: the system's, the public ones, and any that the user names. Each client
would by itself read only one of these, so all are given one merged file.

./inv imports this on Python 3.9.
"""

import functools
import glob
import os
import re
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path

import certifi

FIX = "set SSL_CERT_FILE to a PEM file that has your site's certificate authority."

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# A Python from uv or conda does not know where this system keeps its bundle.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian and Ubuntu
    "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]"  # in a folder, OpenSSL trusts no other file
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def bundle(extra: str = "") -> str:
    """Returns a PEM file of all trusted authorities. `extra` is a file or a folder with more."""
    python = ssl.get_default_verify_paths()
    places = [*_SYSTEM_BUNDLES, python.openssl_cafile, python.openssl_capath, certifi.where()]
    places.append(extra)
    for name in _VARIABLES:
        places += os.getenv(name, "").split(os.pathsep)
    return _merge(*(os.path.abspath(os.path.expanduser(place)) for place in places if place))


@functools.cache
def _merge(*places: str) -> str:
    """Writes a file that this process and its children can read, and that goes when it ends."""
    certificates = set()
    for place in set(places):
        for path in [place, *glob.glob(f"{glob.escape(place)}/{_HASHED_NAME}")]:
            if os.path.isfile(path):
                with suppress(PermissionError):
                    certificates.update(_CERTIFICATE.findall(Path(path).read_bytes()))
    with tempfile.TemporaryFile() as file:
        file.write(b"\n".join(certificates) + b"\n")
        return f"{os.path.realpath('/proc/self')}/fd/{os.dup(file.fileno())}"
