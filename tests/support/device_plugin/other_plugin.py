"""Another device plugin, under the socket name of NVIDIA's. It offers one GPU and hands out nothing."""

import threading
from contextlib import contextmanager

import grpc

from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.server import channel_to
from tests.support.device_plugin.mock_kubelet import serve


@contextmanager
def other_plugin(kubelet_socket):
    ended, socket = threading.Event(), kubelet_socket.with_name("nvidia-gpu.sock")

    def one_gpu(_request, _call):
        yield wire.ListAndWatchResponse(
            devices=[{"id": "GPU-other", "health": "Healthy"}]
        ).SerializeToString()
        ended.wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(one_gpu),
    }
    server = serve(socket, "v1beta1.DevicePlugin", methods)
    try:
        request = wire.RegisterRequest(
            version="v1beta1", endpoint=socket.name, resource_name="nvidia.com/gpu"
        )
        with channel_to(kubelet_socket) as channel:
            channel.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString(), timeout=15)
        yield
    finally:
        ended.set()
        server.stop(0).wait()
