"""What a notebook asks of a result. The pages that answer come later in the flow, so they are handed in."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from pandas import DataFrame


class Views(Protocol):
    def frame(self, result: Any) -> "DataFrame": ...
    def html(self, result: Any) -> str: ...
    def line(self, result: Any) -> str: ...


class Viewable:
    load_views: ClassVar[Callable[[], Views]]
    """Set as `perfmodel` is imported."""

    def to_frame(self) -> "DataFrame":
        """Its main table. A column is named by its JSON keys, joined as in `ttft_s_p99`."""
        return Viewable.load_views().frame(self)

    def _repr_html_(self) -> str:
        return Viewable.load_views().html(self)


class TraceFacts(Viewable, dict[str, Any]):
    """What `show_trace` returns: a dict, which a notebook shows as a table."""
