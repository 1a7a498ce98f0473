"""Self-signed TLS certificate for a non-loopback listener without `web.certificate`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

log = logging.getLogger(__name__)

CERTIFICATE_FILE = "tls-certificate.pem"
KEY_FILE = "tls-key.pem"
LIFETIME = timedelta(days=820)  # Apple platforms reject a validity period above 825 days
RENEWAL_MARGIN = timedelta(days=30)


def _build_subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _load_valid_certificate(
    data_directory: Path, subjects: set[x509.GeneralName]
) -> x509.Certificate | None:
    with suppress(OSError, ValueError):
        certificate = x509.load_pem_x509_certificate(
            (data_directory / CERTIFICATE_FILE).read_bytes()
        )
        key = serialization.load_pem_private_key((data_directory / KEY_FILE).read_bytes(), None)
        alternative_names = certificate.extensions.get_extension_for_class(
            x509.SubjectAlternativeName
        ).value
        is_current = datetime.now(UTC) < certificate.not_valid_after_utc - RENEWAL_MARGIN
        if (
            is_current
            and subjects <= set(alternative_names)
            and key.public_key() == certificate.public_key()
        ):
            return certificate
    return None


def _generate_certificate(
    data_directory: Path, subjects: set[x509.GeneralName]
) -> x509.Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    valid_from = datetime.now(UTC) - timedelta(days=1)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Shiftwatch")])
    certificate = (
        x509.CertificateBuilder(
            name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            valid_from,
            valid_from + LIFETIME,
        )
        .add_extension(x509.SubjectAlternativeName(subjects), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    key_format = serialization.PrivateFormat.PKCS8
    (data_directory / KEY_FILE).touch(0o600)
    (data_directory / KEY_FILE).write_bytes(
        key.private_bytes(encoding, key_format, serialization.NoEncryption())
    )
    (data_directory / CERTIFICATE_FILE).write_bytes(certificate.public_bytes(encoding))
    return certificate


def ensure_self_signed_certificate(data_directory: Path, hosts: Iterable[str]) -> tuple[Path, Path]:
    """Return the certificate and key paths. Valid files are reused, so browsers trust them once."""
    subjects = {_build_subject_name(host) for host in hosts}
    certificate = _load_valid_certificate(data_directory, subjects) or _generate_certificate(
        data_directory, subjects
    )
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex(":").upper()
    log.info("the TLS certificate is self-signed, with the SHA-256 fingerprint %s", fingerprint)
    return data_directory / CERTIFICATE_FILE, data_directory / KEY_FILE
