"""Detection of damage in version 1 HDF5 files, which have no checksum of the whole file.

HDF5 raises an error for most damaged metadata. These checks cover the cases in which it returns
other values instead: data that it cannot locate reads as zeros, and any bit layout is a valid type.
"""

import mmap
import struct
from pathlib import Path

import h5py

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike

FLETCHER32_BYTES = 4
HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
HEAP_HEADER = struct.Struct("<H6xQ")  # an object's index and size; a heap's own size is there too


def check_global_heaps(path: PathLike) -> None:
    """Raise unless the objects of each heap of strings fill it. Call it before reading a string.

    HDF5 loops forever on a heap with a zeroed object.
    """
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        stop = 0
        while (start := content.find(HEAP_SIGNATURE, stop)) >= 0:
            offset = start + HEAP_HEADER.size
            stop = start + int.from_bytes(content[offset - 8 : offset], "little")
            while offset + HEAP_HEADER.size <= stop <= len(content):
                index, size = HEAP_HEADER.unpack_from(content, offset)
                # Index 0 is the free space, whose size includes its header. Others are padded.
                step = HEAP_HEADER.size + -(-size // 8) * 8 if index else size
                if not step:
                    break
                offset += step
            if not 0 <= stop - offset < HEAP_HEADER.size:
                raise JetgaugeError(f"the file is damaged: invalid heap at byte {start}")


def check_structure(file: h5py.File) -> None:
    """Raise unless every dataset has a standard type and all of its storage."""

    def check_dataset(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not (_has_native_type(item) and _has_storage(item)):
            raise JetgaugeError(f"the file is damaged: {name} has an invalid type or index")

    file.visititems(check_dataset)


def _has_native_type(dataset: h5py.Dataset) -> bool:
    if dataset.dtype.kind not in "fiu":
        return True
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype.newbyteorder("="))


def _has_storage(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None:
        is_allocated = bool(dataset.id.get_offset()) or not dataset.size
        return is_allocated and dataset.id.get_storage_size() >= dataset.nbytes
    # Version 1 has only one-dimensional chunks, each followed by its checksum.
    chunk_length, chunks = dataset.chunks[0], list[h5py.h5d.StoreInfo]()
    dataset.id.chunk_iter(chunks.append)
    if not dataset.fletcher32 or len(chunks) != -(-len(dataset) // chunk_length):
        return False
    byte_count = chunk_length * dataset.dtype.itemsize + FLETCHER32_BYTES
    for index, chunk in enumerate(chunks):
        offset = (index * chunk_length,)
        if (chunk.chunk_offset, chunk.filter_mask, chunk.size) != (offset, 0, byte_count):
            return False
        # Raises if a search of the index misses a chunk that the iteration finds.
        dataset.id.read_direct_chunk(offset)
    return True
