from types import TracebackType
from typing import final

__all__ = ["use_stream"]

@final
class use_stream:
    def __new__(cls, stream: object, device: object) -> use_stream: ...
    def __enter__(self) -> None: ...
    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
