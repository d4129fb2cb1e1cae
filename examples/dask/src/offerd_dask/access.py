"""Access files, and connecting with one. The head of common.proto has the rules."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc

DEFAULT_PORT = 7050
SERVER_NAME = "offerd-master"
OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class OfferdError(Exception):
    """The cluster cannot be used, and trying again will not help."""


@dataclass(frozen=True)
class Access:
    masters: list[str]
    ca: str
    token: str = field(repr=False)
    server_name: str = SERVER_NAME

    @classmethod
    def find(cls, path: str | Path | None = None) -> Self:
        """Looks where the `offerd` command does."""
        data_home = Path(os.getenv("XDG_DATA_HOME") or Path.home() / ".local/share")
        data = Path(os.getenv("OFFERD_DATA_DIR") or data_home / "offerd")
        if not os.getenv("OFFERD_DATA_DIR") and not (data / "operator.access").exists():
            data = Path("/var/lib/offerd")
        path = Path(path or os.getenv("OFFERD_ACCESS") or data / "operator.access")
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            name = fields.get("server_name", SERVER_NAME)
            return cls(fields["masters"], fields["ca"], fields["token"].strip(), name)
        except (OSError, ValueError, KeyError) as error:
            raise OfferdError(
                f"cannot use the access file {path} ({error!r}): name one in OFFERD_ACCESS"
            ) from error

    def channel(self, attempt: int) -> grpc.aio.Channel:
        """Each attempt goes to the next master."""
        master = self.masters[attempt % len(self.masters)]
        if not master.rpartition(":")[2].isdigit():
            master += f":{DEFAULT_PORT}"
        credentials = grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials(self.ca.encode()),
            grpc.access_token_call_credentials(self.token),
        )
        name = ("grpc.ssl_target_name_override", self.server_name)
        return grpc.aio.secure_channel(master, credentials, [name, *OPTIONS])
