"""Reading and writing ONNX files without holding their weights in memory."""

from unshuffle.files.atomic import check_report, write_atomically
from unshuffle.files.reading import read
from unshuffle.files.source import Source, copy, to_proto, write_scratch

__all__ = ["Source", "check_report", "copy", "read", "to_proto", "write_atomically", "write_scratch"]
