"""Writes .fnn files from the description in docs/embedding.md, with whatever they should claim."""

import struct
import zlib

import numpy as np

MAGIC = b"\x89FNN\r\n\x1a\n"
HEADER_BYTES = 24


def u32(number):
    return struct.pack("<I", number)


def listed(values, dtype):
    return u32(len(values)) + np.asarray(values, dtype).tobytes()


def word(text):
    return u32(len(text)) + text.encode("latin-1")


def node(kind, inputs, **options):
    parts = [word(kind), listed(inputs, "<u4"), u32(len(options))]
    for name, value in sorted(options.items()):
        numbers = not isinstance(value, str)
        parts += [
            word(name),
            u32(numbers),
            listed(np.ravel(value), "<f8") if numbers else word(value),
        ]
    return b"".join(parts)


def dense(value, units):
    return node("Dense", [value], units=units, bias=True, init="zeros")


def body(input_shape, nodes, weights=(), bits=32):
    values = np.asarray(weights, f"<f{bits // 8}").tobytes()
    return u32(bits) + listed(input_shape, "<i8") + u32(len(nodes)) + b"".join(nodes) + values


def sealed(content, version=1):
    """A body behind a header with the right length and checksum."""
    checked = struct.pack("<Q", HEADER_BYTES + len(content)) + content
    return MAGIC + u32(version) + u32(zlib.crc32(checked)) + checked
