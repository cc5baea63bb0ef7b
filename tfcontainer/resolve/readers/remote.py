"""Downloads a requirements file that is named by its URL, with pip's proxy and certificates."""

import re
import warnings
from collections.abc import Sequence
from urllib.parse import urlsplit

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.packages import settings
from tfcontainer.packages.addresses import shown

_TIMEOUT = 30


def is_url(name: str) -> bool:
    return bool(re.match(r"https?://", name, re.IGNORECASE))


def read(url: str, options: Sequence[str]) -> str:
    """Returns the file's text. `options` are the lines so far, which may trust its host."""
    import requests  # slow to import
    from urllib3.exceptions import HTTPError, InsecureRequestWarning

    name, network = shown(url), settings.for_uv(options)
    proxies = {s: network[f"{s}_proxy"] for s in ("http", "https") if f"{s}_proxy" in network}
    try:
        address = urlsplit(url)
        names = {address.hostname, f"{address.hostname}:{address.port}"}
        verify: str | bool = network.get("SSL_CERT_FILE", True)
        if names.intersection(network.get("UV_INSECURE_HOST", "").split()):
            verify = False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InsecureRequestWarning)
            response = requests.get(
                url, stream=True, timeout=_TIMEOUT, proxies=proxies, verify=verify
            )
        with response:
            data = response.raw.read(textfile.LIMIT + 1, decode_content=True)
    except ValueError as error:
        raise Error(f"{name} is not a valid http or https URL.", fix="correct it.") from error
    except requests.exceptions.SSLError as error:
        fix = "name its authority's certificate in SSL_CERT_FILE, or download the file."
        raise Error(f"the certificate of {name} is not trusted.", fix=fix) from error
    except (requests.RequestException, HTTPError) as error:
        fix = "check the address, the network and https_proxy."
        raise Error(f"cannot download {name}: the server does not answer.", fix=fix) from error
    if not response.ok:
        fix = "check the address, and any login that it needs."
        raise Error(f"cannot download {name}: {response.status_code} {response.reason}.", fix=fix)
    if data.lstrip().startswith(b"<"):
        raise Error(f"{name} is a web page.", fix="give the address of the raw file.")
    return textfile.decode(data, name)
