"""Gives git a repository's login through its environment, since any user can read its arguments."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

_WITH_LOGIN = re.compile(
    r"(?:^|(?<=git\+))(?P<scheme>https?://)(?P<login>[^/\s]+)@(?P<host>[^/\s]+)(?P<path>[^\s@#?]*)"
)


def removed(text: str) -> str:
    """Returns a repository's address, or a requirement with git+, without its HTTP login."""
    return _WITH_LOGIN.sub(r"\g<scheme>\g<host>\g<path>", text)


def environment(texts: Iterable[str]) -> dict[str, str]:
    """Returns the variables with which git finds the logins that `removed` takes from `texts`."""
    variables: dict[str, str] = {}
    resets, for_repositories, for_hosts = [], [], []
    for number, url in enumerate(filter(None, map(_WITH_LOGIN.search, texts))):
        user, _, password = url["login"].partition(":")
        name, host = f"TFCONTAINER_GIT_LOGIN_{number}", url["scheme"] + url["host"]
        variables[name] = f"username={unquote(user)}\npassword={unquote(password)}"
        helper = f'!login() {{ printf "%s\\n" "${name}"; }}; login'
        # An empty helper sets aside the user's own, as a login in the address does.
        resets.append(f"credential.{host}.helper=")
        for_repositories.append(f"credential.{host}{url['path']}.helper={helper}")
        for_hosts.append(f"credential.{host}.helper={helper}")  # for submodules
    if variables:
        # Unlike GIT_CONFIG_COUNT, this is known to every release of git.
        settings = [_quoted(setting) for setting in (*resets, *for_repositories, *for_hosts)]
        inherited = os.getenv("GIT_CONFIG_PARAMETERS", "")
        variables["GIT_CONFIG_PARAMETERS"] = " ".join([inherited, *settings]).strip()
    return variables


def _quoted(setting: str) -> str:
    return "'" + setting.replace("'", r"'\''") + "'"
