"""Downloads a requirements file that is named by its URL, with pip's proxy and certificates."""

import re
from collections.abc import Sequence

from tfcontainer.host import textfile, trust
from tfcontainer.host.errors import Error
from tfcontainer.packages import indexes, settings
from tfcontainer.packages.addresses import shown

_TIMEOUT_SECONDS = 30


def is_url(name: str) -> bool:
    return bool(re.match(r"https?://", name, re.IGNORECASE))


def read(url: str, options: Sequence[str]) -> str:
    """Returns the file's text. `options` are the lines so far, which may trust its host."""
    from tfcontainer.host import http  # slow to import

    name = shown(url)
    session = http.Session(settings.for_uv(), indexes.configured(options).trusted_hosts)
    try:
        with session, session.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            data = response.raw.read(textfile.LIMIT + 1, decode_content=True)
    except ValueError as error:
        raise Error(f"{name} is not a valid http or https URL.", fix="correct it.") from error
    except http.FAILURES as error:
        if http.is_untrusted(error):
            raise Error(f"the certificate of {name} is not trusted.", fix=trust.FIX) from error
        fix = "check the address, the network and https_proxy."
        raise Error(f"cannot download {name}: the server does not answer.", fix=fix) from error
    if not response.ok:
        fix = "check the address, and any login that it needs."
        raise Error(f"cannot download {name}: {response.status_code} {response.reason}.", fix=fix)
    if data.lstrip().startswith(b"<"):
        raise Error(f"{name} is a web page.", fix="give the address of the raw file.")
    return textfile.decode(data, name)
