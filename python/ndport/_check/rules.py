"""The rules that a finding can name: where each is written, and what it asks for."""

from enum import Enum

_HEADER = "dlpack.h, "
_PYTHON = "DLPack Python specification, "
_EXPORT = "array API standard, __dlpack__"
_IMPORT = "array API standard, from_dlpack"


class Rule(Enum):
    """A requirement or recommendation, restated. `source` says where to read the original."""

    METHODS = (
        _PYTHON + "Syntax",
        "An array has __dlpack__, which returns a capsule, and __dlpack_device__, which returns "
        "the device type and id of that capsule's tensor.",
    )
    CAPSULE_NAME = (
        _PYTHON + "Implementation",
        'A capsule is named "dltensor", or "dltensor_versioned" if it holds the versioned struct.',
    )
    CAPSULE_DESTRUCTOR = (
        _PYTHON + "Implementation",
        "A capsule's destructor runs the deleter if, and only if, nobody consumed the capsule, "
        "and keeps an exception that is in flight.",
    )
    OWNERSHIP = (
        _PYTHON + "Implementation",
        'The consumer renames the capsule to "used_...", and runs the deleter once, when it has '
        "finished with the memory.",
    )
    ANY_THREAD = (
        _PYTHON + "Implementation",
        "A deleter can be run by code outside Python, and takes the GIL itself if it needs it.",
    )
    ZERO_COPY = (_PYTHON + "Semantics", "The exchange shares memory wherever that is possible.")
    FOREIGN_DEVICE = (
        _PYTHON + "Semantics",
        "BufferError is the recommended answer to a device that the consumer does not support.",
    )
    STREAM = (_EXPORT + " (stream)", "For CPU memory the stream is None.")
    MAX_VERSION = (
        _EXPORT + " (max_version)",
        "A producer should answer with a version that the consumer can read, or with BufferError. "
        "A consumer must look at which version came, and should retry without the keyword.",
    )
    DL_DEVICE = (
        _EXPORT + " (dl_device)",
        "The tensor is on the requested device; one that the producer cannot serve must raise "
        "BufferError.",
    )
    EXPORT_COPY = (
        _EXPORT + " (copy)",
        "True must copy, False must not, None must share if it can. A copy must carry the "
        "IS_COPIED flag.",
    )
    EXPORT_ERROR = (
        _EXPORT + " (Raises)",
        "Data that DLPack cannot describe should be refused with BufferError.",
    )
    IGNORED_READ_ONLY = (
        _EXPORT + " (Notes)",
        "A consumer without read-only arrays should ignore the READ_ONLY flag, which leaves it to "
        "the user never to write.",
    )
    SAME_DATA = (_IMPORT + " (Returns)", "The result holds the data of the input.")
    IMPORT_COPY = (_IMPORT + " (copy)", "True must copy, and False must share or raise.")
    IMPORT_ERROR = (
        _IMPORT + " (Raises)",
        "The producer's exceptions must reach the caller. An object without the protocol raises "
        "AttributeError.",
    )
    VERSION = (
        _HEADER + "DLPackVersion",
        "Given another major version, a consumer must run the deleter and read nothing else. "
        "Another minor version has the same layout.",
    )
    TENSOR = (
        _HEADER + "DLTensor",
        "The fields describe the elements: in native byte order, from data + byte_offset, with "
        "strides counted in elements, and packed below a byte unless flagged as padded.",
    )
    STRIDES = (
        _HEADER + "DLTensor.strides",
        "From version 1.2, strides must not be NULL unless ndim is 0.",
    )
    EMPTY_DATA = (_HEADER + "DLTensor.data", "A tensor with no elements should have NULL data.")
    SUBBYTE_WIDTH = (
        _HEADER + "DLDataTypeCode",
        "A consumer must refuse a float4 or float6 code with any other number of bits.",
    )
    FLAGS = (
        _HEADER + "DLManagedTensorVersioned.flags",
        "READ_ONLY marks memory that must not be written, IS_COPIED memory that the consumer "
        "alone owns. Otherwise the flags are 0.",
    )
    DELETER = (
        _HEADER + "DLManagedTensorVersioned.deleter",
        "The memory is valid until the deleter runs, and the deleter releases it. It may be NULL.",
    )
    TABLE = (
        _HEADER + "DLPackExchangeAPI",
        'The type\'s __dlpack_c_exchange_api__ is a capsule named "dlpack_exchange_api". Its table '
        "lasts as long as the process, prev_api leads to older versions, and only the borrowed "
        "view may be NULL.",
    )
    TABLE_STATUS = (
        _HEADER + "DLPackExchangeAPI",
        "A function returns 0 with its output, or -1 with a Python exception set, and lets no C++ "
        "exception out.",
    )
    TABLE_ALLOCATOR = (
        _HEADER + "DLPackManagedTensorAllocator",
        "The new tensor has the prototype's dtype, shape and device; no other field is read. "
        "SetError is called if, and only if, the allocation fails.",
    )
    TABLE_IMPORT = (
        _HEADER + "DLPackManagedTensorToPyObjectNoSync",
        "The function takes over the tensor, and returns an array of the library's own type.",
    )
    TABLE_STREAM = (
        _HEADER + "DLPackCurrentWorkStream",
        "The function stores the device's current stream, which for the CPU can be NULL.",
    )

    def __init__(self, source: str, text: str) -> None:
        self.source = source
        self.text = text

    @property
    def label(self) -> str:
        """The name under which reports show the rule."""
        return self.name.lower().replace("_", "-")
