"""Real TCP on loopback: client -> balancer -> node -> pod.

Nothing here decides that a request has failed. One fails when a socket on its path is closed.
"""

import asyncio
import itertools
import random
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from lastcall.clock import Clock
from lastcall_sandbox.aws.balancers import Pool, Target
from lastcall_sandbox.cluster.admin import Json, Watch
from lastcall_sandbox.cluster.kubelet import Kubelet, Life

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

REQUEST_TIME = 0.4
_ANSWER = b"ok\n"


class Listener:
    """A loopback port. It is bound at once, from any thread, and served on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, handler: Handler) -> None:
        self._loop = loop
        self._handler = handler
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=256)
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
        for connection in self._connections if cut else ():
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
    """The tally of a set of clients."""

    requests: int = 0
    failures: int = 0
    stopped: bool = False


class Network:
    def __init__(self, clock: Clock, kubelet: Kubelet, services: Watch, slices: Watch) -> None:
        self._clock = clock
        self._services = services
        self._slices = slices
        self._pods: dict[str, Listener] = {}
        self._nodes: dict[str, tuple[str, Listener]] = {}  # By instance id.
        self._balancers: list[Listener] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = itertools.count()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        kubelet.listeners.append(self._on_life)

    def plug_in(self, instance_id: str, node: str) -> None:
        self._nodes[instance_id] = node, Listener(self._loop, partial(self._kube_proxy, node))

    def unplug(self, instance_id: str) -> None:
        if instance_id in self._nodes:
            self._nodes[instance_id][1].close(cut=True)

    def passes_health_check(self, target: Target) -> bool:
        node, listener = self._nodes.get(target.instance_id, ("", None))
        if listener is None or listener.port is None:
            return False
        service = self._service(target.port)
        if service is None or service["spec"].get("externalTrafficPolicy") != "Local":
            return True
        return any(each["conditions"]["ready"] for each in self._endpoints(service, node))

    def start_clients(self, pool: Pool, clients: int) -> Load:
        """Each client sends one request after another, on a new connection."""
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

    def socket_of(self, life: Life) -> Listener | None:
        return self._pods.get(life.uid)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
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
            self._pods[life.uid] = Listener(self._loop, _answer)
        elif listener := self._pods.get(life.uid):
            listener.close(cut=what == "gone")

    async def _balance(
        self, pool: Pool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        request, targets = await reader.readline(), pool.taking_new_flows()
        if not targets:
            return
        target = targets[next(self._turn) % len(targets)]
        target.connections += 1
        try:
            # One listener stands for all of a node's ports, so the port goes in the request.
            node = self._nodes[target.instance_id][1]
            writer.write(await _exchange(node, b"%d " % target.port + request))
        finally:
            target.connections -= 1
            target.idle_at = self._clock.now()

    async def _kube_proxy(
        self, node: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        port, _, request = (await reader.readline()).partition(b" ")
        service = self._service(int(port or 0))
        if service is None:
            return
        local = service["spec"].get("externalTrafficPolicy") == "Local"
        endpoints = self._endpoints(service, node if local else None)
        # With no ready endpoint, kube-proxy falls back to terminating ones that still serve.
        usable = [each for each in endpoints if each["conditions"]["ready"]]
        usable = usable or [each for each in endpoints if each["conditions"]["serving"]]
        if usable:
            pod = self._pods.get(random.choice(usable)["targetRef"]["uid"])
            writer.write(await _exchange(pod, request))

    def _service(self, node_port: int) -> Json | None:
        for service in self._services.all():
            if any(port.get("nodePort") == node_port for port in service["spec"].get("ports", [])):
                return service
        return None

    def _endpoints(self, service: Json, node: str | None) -> list[Json]:
        uid = service["metadata"]["uid"]
        return [
            endpoint
            for each in self._slices.all()
            if any(owner["uid"] == uid for owner in each["metadata"].get("ownerReferences", []))
            for endpoint in each["endpoints"] or []
            if node in (None, endpoint.get("nodeName"))
        ]


async def ask(listener: Listener | None, request: bytes) -> bool:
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


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """A pod's program. `work` takes a while, `stay SECONDS` that long, the rest no time."""
    verb, _, argument = (await reader.readline()).strip().partition(b" ")
    await asyncio.sleep(float(argument) if verb == b"stay" else REQUEST_TIME * (verb == b"work"))
    writer.write(_ANSWER)
