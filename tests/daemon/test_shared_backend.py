"""Workers that run the networks in the daemon's backend, as they do with a GPU."""

import socket
import threading
from contextlib import closing

import numpy as np

from shiftwatch.daemon.shared_backend import StreamServer
from shiftwatch.inference.bundle import generate_golden_inputs
from shiftwatch.ipc.rpc import RpcPeer
from shiftwatch.worker.backend_pool import BackendPool
from shiftwatch.worker.remote import RemoteBackend


def test_remote_streams_keep_their_own_state_and_match_local_ones(backend):
    daemon_end, worker_end = socket.socketpair()
    with (
        closing(StreamServer(BackendPool(lambda _: backend))) as server,
        closing(RpcPeer(daemon_end, server.list_handlers())) as daemon_peer,
        closing(RpcPeer(worker_end, {})) as worker_peer,
    ):
        for peer in (daemon_peer, worker_peer):
            threading.Thread(target=peer.serve_messages, daemon=True).start()
        remote_backend = RemoteBackend(worker_peer, backend.bundle)
        assert remote_backend.description == backend.description
        for model in backend.bundle.model_names:
            local, remote, other = (
                item.open_stream(model) for item in (backend, remote_backend, remote_backend)
            )
            for [frame] in generate_golden_inputs(backend.bundle.get_graph(model).frame):
                other.step(-frame)
                np.testing.assert_array_equal(remote.step(frame), local.step(frame))
