"""Signs an evidence archive's manifest with the device's key, and verifies archives."""

import hashlib
import zipfile
import zlib
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shiftwatch.core.data_directory import lock_path, replace_file
from shiftwatch.core.errors import UserError

KEY_FILE = "evidence-key.pem"
MANIFEST_FILE, SIGNATURE_FILE, PUBLIC_KEY_FILE = "SHA256SUMS", "SHA256SUMS.sig", "public-key.pem"
MAX_MANIFEST_BYTES = 100_000_000
# Unlike Ed25519, it verifies with `openssl dgst` in OpenSSL 1.1 and LibreSSL.
ALGORITHM = ec.ECDSA(hashes.SHA256())


def load_device_key(data_directory: Path) -> ec.EllipticCurvePrivateKey:
    """Creates the key on first use."""
    path = data_directory / KEY_FILE
    data_directory.mkdir(0o700, parents=True, exist_ok=True)
    with lock_path(data_directory):
        if not path.exists():
            pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            replace_file(path, pem)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    except ValueError, TypeError:
        pass
    raise UserError(f"{path} is damaged. Restore it, or delete it to make a new key")


def encode_public_key(
    key: ec.EllipticCurvePublicKey, encoding: serialization.Encoding = serialization.Encoding.PEM
) -> bytes:
    return key.public_bytes(encoding, serialization.PublicFormat.SubjectPublicKeyInfo)


def compute_fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    return hashlib.sha256(encode_public_key(key, serialization.Encoding.DER)).hexdigest()


def _read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise UserError(f"it has no {name}. Archives of version 0.1.0 are not signed")
    with archive.open(name) as file:
        return file.read(MAX_MANIFEST_BYTES)


def _verify_entries(archive: zipfile.ZipFile) -> tuple[int, str]:
    manifest = _read_entry(archive, MANIFEST_FILE)
    key = serialization.load_pem_public_key(_read_entry(archive, PUBLIC_KEY_FILE))
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InvalidSignature
    key.verify(_read_entry(archive, SIGNATURE_FILE), manifest, ALGORITHM)
    digests = {line[66:]: line[:64] for line in manifest.decode().splitlines()}
    file_count = len(digests)
    unsigned_names = {MANIFEST_FILE, SIGNATURE_FILE, PUBLIC_KEY_FILE}
    for entry in archive.infolist():
        if entry.filename in unsigned_names:
            unsigned_names.remove(entry.filename)
        elif not entry.is_dir():
            if entry.filename not in digests:
                raise UserError(f"{entry.filename!r} was added")
            with archive.open(entry) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
            if digest != digests.pop(entry.filename):
                raise UserError(f"{entry.filename} was changed")
    if digests:
        raise UserError(f"{min(digests)} was removed")
    return file_count, compute_fingerprint(key)


def verify_archive(path: Path) -> tuple[int, str]:
    """Returns the number of signed files and the key's fingerprint. Raises UserError."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _verify_entries(archive)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        cause = f"it is damaged, or is not a ZIP archive ({error})"
    except InvalidSignature, UnsupportedAlgorithm, ValueError:
        cause = f"the signature does not match {MANIFEST_FILE}"
    except UserError as error:
        cause = str(error)
    raise UserError(f"{path} fails verification: {cause}")
