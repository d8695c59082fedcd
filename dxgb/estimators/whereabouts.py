"""How an estimator that was sent to another process, as by a parallel search, finds its cluster again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from distributed import Client

from dxgb.driver.connection import current_client
from dxgb.errors import ClusterError

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Whereabouts:
    """Where a scheduler listens. It holds no credentials: a new connection takes them from Dask's config."""

    address: str
    scheduler: str  # its id, since another may listen there by now
    binding: bool  # if not, it only stands in for a current client, and only while it answers

    @classmethod
    def of(cls, client: Client | None, *, binding: bool) -> Whereabouts | None:
        """Of `client`, or else of Dask's current one."""
        if client is None:
            with suppress(ValueError):
                return cls.of(Client.current(), binding=False)
            return None
        if client.status != "running" or client.scheduler is None:
            return cls("", "", binding) if binding else None
        return cls(str(client.scheduler.address), _scheduler_id(client), binding)

    @contextmanager
    def client(self) -> Iterator[Client | None]:
        """A client of that cluster, for one fit. None leaves the choice to `train`."""
        found = current_client()
        with ExitStack() as stack:
            if found is None or (self.binding and _scheduler_id(found) != self.scheduler):
                try:
                    found = self._connect(stack)
                except Exception as error:  # each of Dask's transports fails in a way of its own
                    if self.binding:
                        raise ClusterError(
                            f"This copy of an estimator cannot reach its client's cluster, at "
                            f"{self.address or 'no address'}: {error}. Set its client anew, or run the "
                            'search within joblib.parallel_config(backend="threading").'
                        ) from None
            yield found

    def _connect(self, stack: ExitStack) -> Client:
        if not self.address:
            raise ConnectionError("the client was closed")
        client: Client = stack.enter_context(
            Client(self.address, timeout=_CONNECT_SECONDS, set_as_default=False)
        )
        if _scheduler_id(client) != self.scheduler:
            stack.close()
            raise ConnectionError("another scheduler listens there now")
        return client


def _scheduler_id(client: Client) -> str:
    return str(client.scheduler_info(n_workers=0).get("id"))
