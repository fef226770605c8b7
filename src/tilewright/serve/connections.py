"""`Connection`: uvicorn's, with limits on those that have no request at work. It has none for them."""

from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from tilewright.serve import limits


class Connection(H11Protocol):
    """It is dropped if its client neither finishes a request's head nor takes any of a reply, for a whole period."""

    def connection_made(self, transport: Any) -> None:
        self._began = self.loop.time()
        others = [other for other in self.connections if isinstance(other, Connection)]
        super().connection_made(transport)
        self._look(None)
        if len(others) >= limits.CONNECTIONS:  # an old one goes, so that idle clients cannot lock the others out
            idle = [other for other in others if not (other._is_working or other.transport.is_closing())]
            min(idle, key=lambda other: other._began, default=self).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    @property
    def _is_working(self) -> bool:
        """Then the gate has it in its care."""
        return not (self.cycle is None or self.cycle.response_complete or self.transport.is_closing())

    def _look(self, before: object) -> None:
        progress = (self.cycle, self._is_working, self.transport.get_write_buffer_size())
        if progress == before and not self._is_working:
            self.transport.abort()  # `close` would wait for the reply to be taken
        self._watch = self.loop.call_later(limits.CLIENT_SECONDS, self._look, progress)
