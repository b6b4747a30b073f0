"""Making a cluster's CA, and the certificate by which a host proves its address."""

import datetime
import ipaddress
import secrets
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dfs.protocol.errors import InvalidArgument

CA_DAYS = 7300
HOST_DAYS = 820  # Apple's systems refuse a server's certificate that lasts over 825.
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")  # A host's names at the end of an SSH tunnel.


class Pair(NamedTuple):
    """A certificate and its private key, both as PEM text."""

    certificate: str
    key: str


def make_authority() -> Pair:
    """Make a new CA, which signs itself."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"Cairn CA {secrets.token_hex(4)}")
    draft = _draft(name, key, CA_DAYS, is_ca=True).issuer_name(name)
    return _pair(draft.sign(key, hashes.SHA256()), key)


def issue(authority: Pair, address: str, days: float = HOST_DAYS) -> Pair:
    """Make a host's key, and a certificate for its address that the CA signs."""
    try:
        ca = x509.load_pem_x509_certificate(authority.certificate.encode())
        signer = serialization.load_pem_private_key(authority.key.encode(), None)
    except (ValueError, TypeError):
        raise InvalidArgument("the bundle's CA or its key is damaged; copy it again") from None
    if not isinstance(signer, ec.EllipticCurvePrivateKey) or signer.public_key() != ca.public_key():
        raise InvalidArgument("the bundle's key is not that of its CA; copy it again")
    key = ec.generate_private_key(ec.SECP256R1())
    names = [_alternative(name) for name in dict.fromkeys([address, *LOOPBACK_NAMES])]
    draft = _draft(_name("Cairn host"), key, days, is_ca=False).issuer_name(ca.subject)
    for extension in (
        x509.SubjectAlternativeName(names),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        draft = draft.add_extension(extension, critical=False)
    return _pair(draft.sign(signer, hashes.SHA256()), key)


def expiry(*texts: str) -> float:
    """When the first of these certificates runs out, in seconds since 1970."""
    found = x509.load_pem_x509_certificates("\n".join(texts).encode())
    return min(certificate.not_valid_after_utc.timestamp() for certificate in found)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: float, *, is_ca: bool
) -> x509.CertificateBuilder:
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - day)  # Another host's clock may be behind.
        .not_valid_after(now + days * day)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Pair:
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return Pair(certificate.public_bytes(pem).decode(), private.decode())
