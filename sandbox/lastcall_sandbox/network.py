"""Carries real TCP on loopback: client -> load balancer -> node -> pod.

`ip` targets skip the node. No code here decides that a request has failed. A request fails only
when a socket on its path is closed.
"""

import asyncio
import itertools
import random
import socket
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from lastcall.clock import Clock
from lastcall_sandbox.aws.balancers import Pool, PoolTarget
from lastcall_sandbox.cluster.admin import Watch
from lastcall_sandbox.cluster.kube_proxy import KubeProxy
from lastcall_sandbox.cluster.kubelet import Kubelet, Life

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

REQUEST_TIME = 0.4
_LOOK_EVERY = 0.1
_ANSWER = b"ok\n"


class Listener:
    """A loopback port. It is bound at once, from any thread, and served on the loop."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        handler: Handler,
        address: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        self.address = address
        self._loop = loop
        self._handler = handler
        self._socket = socket.create_server((address, port), backlog=256)
        self._socket.setblocking(False)
        self.port: int | None = self._socket.getsockname()[1]
        self._connections: set[asyncio.Task[None]] = set()
        loop.call_soon_threadsafe(loop.add_reader, self._socket, self._accept)

    def close(self, *, cut: bool) -> None:
        """Stops accepting. With `cut`, open connections die too."""
        self._loop.call_soon_threadsafe(self._close, cut)

    def _close(self, cut: bool) -> None:
        if self.port is not None:
            self.port = None  # The system may give the number to another listener.
            self._loop.remove_reader(self._socket)
            self._socket.close()
        if cut:
            for connection in self._connections:
                connection.cancel()

    def _accept(self) -> None:
        with suppress(OSError):
            task = self._loop.create_task(self._serve(self._socket.accept()[0]))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            with suppress(OSError):
                await self._handler(reader, writer)
        finally:
            writer.close()


@dataclass
class Load:
    """How many requests a set of clients has sent, and how many failed. Set `stopped` to end it."""

    requests: int = 0
    failures: int = 0
    stopped: bool = False


class Network:
    """The sockets of the sandbox's load balancers, nodes and pods, and clients that call them."""

    def __init__(self, clock: Clock, kubelet: Kubelet, services: Watch, slices: Watch) -> None:
        self.is_blocked: Callable[[str], bool] = lambda instance_id: False  # By a security group.
        self._clock = clock
        self._proxy = KubeProxy(clock, services, slices)
        self._pods: dict[str, Listener] = {}
        self._addresses: dict[str, Listener] = {}
        self._nodes: dict[str, tuple[str, Listener]] = {}  # By instance id.
        self._balancers: list[Listener] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: dict[str, Iterator[int]] = defaultdict(itertools.count)  # By pool.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        kubelet.listeners.append(self._on_life)

    def plug_in(self, instance_id: str, node: str) -> None:
        """Has the node accept connections on its node ports."""
        self._nodes[instance_id] = node, Listener(self._loop, partial(self._kube_proxy, node))

    def unplug(self, instance_id: str) -> None:
        """Closes the node's socket and its open connections, as when the instance stops."""
        if instance_id in self._nodes:
            self._nodes[instance_id][1].close(cut=True)

    def passes_health_check(self, target: PoolTarget) -> bool:
        if pod := self._addresses.get(target.instance_id):
            return pod.port is not None
        node, listener = self._nodes.get(target.instance_id, ("", None))
        is_up = listener is not None and listener.port is not None
        is_up &= not self.is_blocked(target.instance_id)
        return is_up and self._proxy.is_healthy(node, target.port)

    def start_clients(self, pool: Pool, clients: int) -> Load:
        """Starts clients that each send one request after another, on new connections."""
        balancer = Listener(self._loop, partial(self._balance, pool))
        self._balancers.append(balancer)
        load = Load()

        async def client(number: int) -> None:
            await asyncio.sleep(REQUEST_TIME * number / clients)
            while not load.stopped:
                answered = await ask(balancer, b"work\n")
                load.requests += 1
                load.failures += not answered
                await asyncio.sleep(0 if answered else REQUEST_TIME)

        for number in range(clients):
            self.spawn(client(number))
        return load

    def start_steady_load(self, pool: Pool, per_second: float) -> Load:
        """Sends quick requests at a fixed rate, whether or not earlier requests were answered."""
        balancer = Listener(self._loop, partial(self._balance, pool))
        self._balancers.append(balancer)
        load = Load()

        async def request() -> None:
            answered = await ask(balancer, b"ping\n")
            load.requests += 1
            load.failures += not answered

        async def send() -> None:
            due = self._loop.time()
            while not load.stopped:
                self.spawn(request())
                due += 1 / per_second
                await asyncio.sleep(due - self._loop.time())

        self.spawn(send())
        return load

    def open_connections(self, pool: Pool, lengths: Sequence[float]) -> Load:
        """Opens a long connection for each length in seconds. It fails if it is closed sooner."""
        balancer = Listener(self._loop, partial(self._balance, pool))
        self._balancers.append(balancer)
        load = Load()

        async def stay(length: float) -> None:
            answered = await ask(balancer, b"stay %f\n" % length)
            load.requests += 1
            load.failures += not answered

        for length in lengths:
            self.spawn(stay(length))
        return load

    def open_front(self, pool: Pool, port: int) -> Listener | None:
        """Serves the pool to any HTTP client, at an address of its own.

        Returns None if the port cannot be bound.
        """
        address = "127." + ".".join(str(random.randint(1, 254)) for _ in range(3))
        try:
            self._balancers.append(Listener(self._loop, partial(self._http, pool), address, port))
        except OSError:
            return None
        return self._balancers[-1]

    def socket_of(self, life: Life) -> Listener | None:
        return self._pods.get(life.uid)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a coroutine on the network's event loop. Any thread may call this."""

        def start() -> None:
            task = self._loop.create_task(work)
            self._tasks.add(task)  # The loop itself keeps only a weak reference.
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(start)

    def close(self) -> None:
        async def cancel_all() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        nodes = [listener for _, listener in self._nodes.values()]
        for listener in (*self._pods.values(), *nodes, *self._balancers):
            listener.close(cut=True)
        asyncio.run_coroutine_threadsafe(cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _on_life(self, life: Life, what: str) -> None:
        if what == "ready" and life.pod["spec"]["containers"][0].get("ports"):
            self._pods[life.uid] = self._addresses[life.address] = Listener(
                self._loop, partial(_answer, name=life.name)
            )
        elif listener := self._pods.get(life.uid):
            listener.close(cut=what == "gone")

    async def _balance(
        self, pool: Pool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        writer.write(await self._forward(pool, await reader.readline()))

    async def _http(
        self, pool: Pool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        while (await reader.readline()).strip():
            pass
        if body := await self._forward(pool, b"name\n"):
            head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)

    async def _forward(self, pool: Pool, request: bytes) -> bytes:
        """Sends the request to the pool's next target. Returns the answer, or b"" if none came."""
        targets = pool.taking_new_flows()
        if not targets:
            return b""
        target = targets[next(self._turns[pool.id]) % len(targets)]
        if self.is_blocked(target.instance_id):
            return b""
        target.connections += 1
        was_healthy = target.health == "healthy"
        if pod := self._addresses.get(target.instance_id):
            flow = asyncio.ensure_future(_exchange(pod, request))
        else:
            # One listener stands for all of a node's ports, so the port goes in the request.
            node = self._nodes[target.instance_id][1]
            flow = asyncio.ensure_future(_exchange(node, b"%d " % target.port + request))
        try:
            while not (await asyncio.wait([flow], timeout=_LOOK_EVERY))[0]:
                if pool.cuts_flows_of(target, was_healthy=was_healthy):
                    return b""
            return flow.result()
        finally:
            if not flow.cancel() and not flow.cancelled():
                flow.exception()  # Otherwise asyncio would report it as lost.
            target.connections -= 1
            target.idle_at = self._clock.now()

    async def _kube_proxy(
        self, node: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        port, _, request = (await reader.readline()).partition(b" ")
        if uids := self._proxy.pods_behind(node, int(port or 0)):
            writer.write(await _exchange(self._pods.get(random.choice(uids)), request))


async def ask(listener: Listener | None, request: bytes) -> bool:
    """Sends one request to the socket, and returns whether it was answered."""
    try:
        return await _exchange(listener, request) == _ANSWER
    except OSError:
        return False


async def _exchange(listener: Listener | None, request: bytes) -> bytes:
    if listener is None or listener.port is None:
        raise ConnectionRefusedError("that socket has been closed")
    reader, writer = await asyncio.open_connection("127.0.0.1", listener.port)
    try:
        writer.write(request)
        return await reader.readline()
    finally:
        writer.close()


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, name: str) -> None:
    """Acts as a pod's program.

    The request `work` takes a moment, `stay SECONDS` takes that long, and `name` returns the pod's
    name.
    """
    verb, _, argument = (await reader.readline()).strip().partition(b" ")
    if verb == b"stay":
        await asyncio.sleep(float(argument))
    else:
        await asyncio.sleep(REQUEST_TIME if verb == b"work" else 0)
    writer.write(f"{name}\n".encode() if verb == b"name" else _ANSWER)
