"""The store's messages and gRPC calls."""

import socket
import ssl
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .settings import Settings

STALL_SECONDS = 2.0
"""How long a call waits while nothing moves."""

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("protocol.binpb").read_bytes()
).file:
    _pool.Add(_file)


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName("terrace.v1." + name))


PageRequest, PageResponse, PageModel = message("PageRequest"), message("PageResponse"), message("PageModel")


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Any certificate that the cluster's authority has signed is a member, whatever its names."""
    if not settings.cluster_ca:
        return None
    context = ssl.create_default_context(cafile=settings.cluster_ca)
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(settings.cluster_cert, settings.cluster_key)
    return context


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _certified_name(address: str, context: ssl.SSLContext) -> str:
    context.set_alpn_protocols(["h2"])
    with socket.create_connection(split(address), STALL_SECONDS) as plain, context.wrap_socket(plain) as secured:
        certificate: Any = secured.getpeercert()
    subject = [value for part in certificate["subject"] for name, value in part if name == "commonName"]
    return str([*(name for _, name in certificate.get("subjectAltName", ())), *subject, address][0])


class Calls:
    """A gRPC connection to a store."""

    def __init__(self, address: str, settings: Settings) -> None:
        options: list[tuple[str, object]] = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", -1),
            ("grpc.use_local_subchannel_pool", 1),  # or it would inherit the back-off of the one before
        ]
        if context := tls_context(settings):
            # gRPC insists on a name, so it gets the one that the store has proved.
            options.append(("grpc.ssl_target_name_override", _certified_name(address, context)))
            files = (Path(name).read_bytes() for name in (settings.cluster_ca, settings.cluster_key, settings.cluster_cert))
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._metadata = [("authorization", "Bearer " + settings.cluster_token)] if settings.cluster_token else []
        self.attach = self._method("StoreService.Attach")
        self.lookup = self._method("StoreService.Lookup")
        self.peers = self._method("ConnectorService.Peers")
        self.tell = self._method("ConnectorService.Tell")

    def _method(self, name: str) -> Callable[..., Any]:
        method = _pool.FindMethodByName("terrace.v1." + name)
        request, response = message(method.input_type.name), message(method.output_type.name)
        streams = name == "StoreService.Attach"
        make = self._channel.unary_stream if streams else self._channel.unary_unary
        call = make("/terrace.v1." + name.replace(".", "/"), request.SerializeToString, response.FromString)
        return lambda **fields: call(request(**fields), metadata=self._metadata, timeout=None if streams else STALL_SECONDS)

    def close(self) -> None:
        self._channel.close()
