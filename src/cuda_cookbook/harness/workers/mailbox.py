"""Carries a worker's tensors to its parent in shared memory, many times faster than a pipe."""

import io
import mmap
import os
import pickle
import sys
import tempfile
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

ALIGNMENT = 64


class Mailbox:
    """Holds one message at a time. Tensors arrive contiguous and detached, on their own device."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory: mmap.mmap | None = None

    @classmethod
    def create(cls) -> "Mailbox":
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("cookbook-mailbox"))
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    def close(self) -> None:
        self._memory = None
        os.close(self.descriptor)

    def pack(self, message: object) -> bytes:
        stream = io.BytesIO()
        _Packer(stream, self).dump(message)
        return stream.getvalue()

    def unpack(self, packed: bytes) -> Any:
        return _Unpacker(io.BytesIO(packed), self).load()

    def view(self, offset: int, shape: "torch.Size", dtype: "torch.dtype") -> "torch.Tensor":
        import torch

        count = shape.numel()
        if count == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        end = offset + count * dtype.itemsize
        if self._memory is None or len(self._memory) < end:
            if os.fstat(self.descriptor).st_size < end:
                os.ftruncate(self.descriptor, 2 * end)
            self._memory = mmap.mmap(self.descriptor, 0)
        return torch.frombuffer(self._memory, dtype=dtype, count=count, offset=offset).view(shape)


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, mailbox: Mailbox) -> None:
        super().__init__(stream)
        self._mailbox = mailbox
        self._used = 0

    def persistent_id(self, value: Any) -> object:
        if "torch" not in sys.modules or not isinstance(value, sys.modules["torch"].Tensor):
            return None
        from cuda_cookbook.runtime.interception import copy_into

        place = (self._used, value.shape, value.dtype)
        copy_into(self._mailbox.view(*place), value)
        self._used += -(-value.numel() * value.element_size() // ALIGNMENT) * ALIGNMENT
        return place, value.device


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, mailbox: Mailbox) -> None:
        super().__init__(stream)
        self._mailbox = mailbox

    def persistent_load(self, reference: Any) -> "torch.Tensor":
        place, device = reference
        return self._mailbox.view(*place).to(device, copy=True)
