"""The run's certificate authority. Only its children trust it, and its key stays in memory."""

import functools
import os
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pipe_lang.core.policy.hosts import address_of
from pipe_lang.core.state import Core

# A gateway may run for months. The key dies with the process anyway.
_VALID_FOR = timedelta(days=800)
_MAX_KEPT_CONTEXTS = 256
_USES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
)


class Authority:
    def __init__(self, core: Core) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._servers_key = ec.generate_private_key(ec.SECP256R1())
        self._password = os.urandom(32).hex().encode()
        self._locked_servers_key = self._servers_key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(self._password)
        )
        self._name = _name(f"Pipe sandbox CA {os.urandom(4).hex()}")
        self.certificate = self._issue(self._name, self._key)
        self.context_for = functools.lru_cache(_MAX_KEPT_CONTEXTS)(self._new_context)

    def close(self) -> None:
        self.context_for.cache_clear()

    def _new_context(self, host: str) -> ssl.SSLContext:
        """One that serves `host`, a normal name or an address, and offers HTTP/1.1 alone."""
        address = address_of(host)
        name = x509.DNSName(host) if address is None else x509.IPAddress(address)
        certificate = self._issue(_name("Inspected by Pipe"), self._servers_key, name)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # A resumed session would skip the choice of a certificate by name.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        # `ssl` reads certificates only from files, so give it one that is on no disk.
        with open(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(certificate + self._locked_servers_key)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=self._password)
        return context

    def _issue(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        server: x509.GeneralName | None = None,
    ) -> bytes:
        """With every extension that strict verifiers, such as Python 3.13's, insist on."""
        start = datetime.now(UTC) - timedelta(days=1)
        uses = dict.fromkeys(_USES.split(), False)
        uses |= {"digital_signature": True, "key_cert_sign": server is None}
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            x509.CertificateBuilder(self._name, subject, key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(start + _VALID_FOR)
            .add_extension(x509.BasicConstraints(server is None, None), critical=True)
            .add_extension(x509.KeyUsage(**uses), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
        )
        if server is not None:
            builder = builder.add_extension(x509.SubjectAlternativeName([server]), critical=False)
            purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            builder = builder.add_extension(purpose, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
