"""The keys for mutual TLS. Every machine has the same ones."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from vralphy.errors import Stop
from vralphy.settings.config import ClusterConfig

_LIFETIME = timedelta(days=3650)


def create(folder: Path) -> ClusterConfig:
    """Write a self-signed certificate and its key into `folder`, and return settings that point to them."""
    settings = ClusterConfig(keys=str(folder))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Stop(f"{folder} is not an empty folder; name a new one")
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=vralphy cluster")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # another machine's clock may be behind
        .not_valid_after(now + _LIFETIME)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    for file, data in zip(settings.key_files, (certificate, certificate, secret), strict=True):
        file.touch(0o600)
        file.write_bytes(data)
    return settings
