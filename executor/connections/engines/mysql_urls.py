"""Reads the URL of a MySQL or MariaDB server, with its options for TLS."""

import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from executor.core.errors import printable

_OPTIONS = ("ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "time_zone", "unix_socket", "password", "charset")
_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


class InvalidUrlError(ValueError):
    """Its message never quotes the password."""


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str | None
    unix_socket: str | None
    time_zone: str | None
    tls_mode: str
    ca_file: str | None
    certificate_file: str | None
    key_file: str | None

    @property
    def requires_tls(self) -> bool:
        return self.tls_mode not in ("disabled", "preferred")

    def tls_context(self) -> ssl.SSLContext | None:
        """Raises OSError if a file cannot be used."""
        if self.tls_mode == "disabled":
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.tls_mode == "verify_identity"
        if not self.tls_mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif self.ca_file:
            context.load_verify_locations(self.ca_file)
        else:
            context.load_default_certs()
        if self.certificate_file:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(self.certificate_file, self.key_file, password="")
        return context


def parse_url(url: str) -> Target:
    before_options, _, query = url.partition("?")
    authority, _, path = before_options.partition("://")[2].partition("/")
    user_and_password, _, address = authority.rpartition("@")
    user, _, password = user_and_password.partition(":")
    if "@" in path or ("@" in query and not user):
        raise InvalidUrlError(
            "It is unclear where the password ends. Percent-encode any @, / or ? in the user and password."
        )
    try:
        parts = urlsplit(f"//{address}")
        port = 3306 if parts.port is None else parts.port
        (parts.hostname or "").encode("idna")
        url.encode()
    except ValueError:
        raise InvalidUrlError("Not a valid MySQL URL. Check its host and port.") from None
    options = _parse_options(query)
    if not user or not (parts.hostname or "unix_socket" in options):
        raise InvalidUrlError("Must name a user and a host, as in mysql://USER:PASSWORD@HOST/DATABASE.")
    return Target(
        host=parts.hostname or "localhost",
        port=port,
        user=unquote(user),
        password=options.get("password", unquote(password)),
        database=unquote(path) or None,
        unix_socket=options.get("unix_socket"),
        time_zone=options.get("time_zone"),
        tls_mode=_tls_mode(options),
        ca_file=options.get("ssl_ca"),
        certificate_file=options.get("ssl_cert"),
        key_file=options.get("ssl_key"),
    )


def _parse_options(query: str) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        written, _, value = pair.partition("=")  # A plus sign stays one, as in time_zone=+00:00.
        name = written if written == "password" else written.replace("ssl-", "ssl_")
        if name not in _OPTIONS:
            raise InvalidUrlError(
                f"There is no option '{printable(written, 40)}'. The options are {', '.join(_OPTIONS)}."
            )
        options[name] = unquote(value)
    if any("\0" in value for value in options.values()):
        raise InvalidUrlError("An option cannot hold a NUL character.")
    if not re.fullmatch(r"[\w/:+-]{1,64}", options.get("time_zone", "SYSTEM"), re.ASCII):
        raise InvalidUrlError("time_zone must be an offset such as +00:00, or a name such as Europe/Paris.")
    return options


def _tls_mode(options: dict[str, str]) -> str:
    implied = (
        "verify_identity" if "ssl_ca" in options else "required" if "ssl_cert" in options else "preferred"
    )
    mode = options.get("ssl_mode", implied).lower()
    if mode not in _TLS_MODES:
        raise InvalidUrlError(f"ssl_mode must be one of {', '.join(_TLS_MODES)}.")
    if "ssl_ca" in options and not mode.startswith("verify"):
        raise InvalidUrlError("ssl_ca has no effect unless ssl_mode is verify_ca or verify_identity.")
    if "ssl_key" in options and "ssl_cert" not in options:
        raise InvalidUrlError("ssl_key needs ssl_cert.")
    return mode
