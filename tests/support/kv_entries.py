"""Stored pages of the KV cache, read and written from their description in docs/kv-cache.md."""

import struct
from dataclasses import dataclass

import xxhash

FIELDS = struct.Struct("<8sIiQ32s64s")


@dataclass
class Entry:
    fingerprint: str
    prefix: bytes
    part: int
    page: bytes
    version: int = 1

    @staticmethod
    def read(path):
        data = path.read_bytes()
        _, version, part, _, prefix, fingerprint = FIELDS.unpack_from(data)
        entry = Entry(fingerprint.rstrip(b"\0").decode(), prefix, part, data[128:], version)
        assert entry.encode() == data
        assert entry.path(path.parents[2]) == path
        return entry

    def encode(self):
        fields = FIELDS.pack(
            b"QUIRE-KV", self.version, self.part, len(self.page), self.prefix, self.fingerprint.encode()
        )
        checksum = xxhash.xxh3_64_intdigest(self.page, seed=xxhash.xxh3_64_intdigest(fields))
        return fields + struct.pack("<Q", checksum) + self.page

    def path(self, folder):
        return folder / self.fingerprint / self.prefix.hex()[:2] / f"{self.prefix.hex()}-{self.part}.qkv"

    def write(self, folder):
        self.path(folder).parent.mkdir(parents=True, exist_ok=True)
        self.path(folder).write_bytes(self.encode())
