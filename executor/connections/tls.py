"""Which certificates a connection trusts."""

import functools
import re
import ssl

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
# With these codes OpenSSL says that it knows no authority which vouches for the certificate.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
_STRICT_CHECKS = (85, 86, 89, 92)  # These are about extensions, which a connection's own authority may lack.


def certificates_in(pem: str | None) -> list[str]:
    """Returns each certificate without the comments around it, and in one spelling of white space."""
    return [re.sub(r"\s*\n\s*", "\n", block) for block in _CERTIFICATE.findall(pem or "")]


@functools.lru_cache(64)
def context(ca_certificate: str | None) -> ssl.SSLContext:
    """Trusts only the given authorities, or else those of the system."""
    if ca_certificate is None:
        return ssl.create_default_context()
    # From Python 3.13 the default context also demands extensions that `openssl req -x509` does not write.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate authority is enough.
    trusting.load_verify_locations(cadata="\n".join(certificates_in(ca_certificate)))
    return trusting


def ca_certificate_problem(pem: str) -> str | None:
    """Returns why this text may not be saved as a connection's authorities, or None if it may."""
    if "PRIVATE KEY" in pem:
        return "Holds a private key. Give only the certificate, which is not kept secret."
    try:
        context(pem)
        is_whole = len(certificates_in(pem)) == pem.count("-----BEGIN")
    except (ssl.SSLError, ValueError, TypeError):
        is_whole = False
    return (
        None
        if is_whole
        else "Must be the text of one or more certificates, each from -----BEGIN CERTIFICATE-----."
    )


def describe_refusal(error: ssl.SSLCertVerificationError) -> str:
    advice = " Set its ca_certificate to that of the authority which signed it."
    flaw = f"its TLS certificate is not trusted ({error.verify_message})."
    return flaw + advice if error.verify_code in _UNKNOWN_ISSUER + _STRICT_CHECKS else flaw
