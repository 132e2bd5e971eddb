"""vLLM's first-come queue, from the middle of which a request can leave without a search."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from vllm.v1.core.sched.request_queue import RequestQueue
from vllm.v1.request import Request


class LinkedQueue(RequestQueue):
    def __init__(self) -> None:
        self._requests: OrderedDict[Request, None] = OrderedDict()

    def add_request(self, request: Request) -> None:
        self._requests[request] = None

    def pop_request(self) -> Request:
        return self._requests.popitem(last=False)[0]

    def peek_request(self) -> Request:
        return next(iter(self._requests))

    def prepend_request(self, request: Request) -> None:
        self._requests[request] = None
        self._requests.move_to_end(request, last=False)

    def prepend_requests(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self.prepend_request(request)

    def remove_request(self, request: Request) -> None:
        del self._requests[request]

    def remove_requests(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._requests.pop(request, None)

    def __bool__(self) -> bool:
        return bool(self._requests)

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[Request]:
        return iter(self._requests)
