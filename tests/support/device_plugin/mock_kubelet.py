"""As much of a kubelet as a device plugin meets, on real sockets."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.server import channel_to


class PluginClient:
    def __init__(self, socket):
        self.socket = socket
        self.lists = []
        self.ended = threading.Event()
        self._channel = channel_to(socket)

    def options(self):
        return self._call("GetDevicePluginOptions", wire.Empty(), wire.DevicePluginOptions)

    def allocate(self, *containers):
        request = wire.AllocateRequest(container_requests=[{"device_ids": ids} for ids in containers])
        return self._call("Allocate", request, wire.AllocateResponse).container_responses

    def prefer(self, available, required, size):
        asked = {
            "available_device_ids": available,
            "must_include_device_ids": required,
            "allocation_size": size,
        }
        request = wire.PreferredAllocationRequest(container_requests=[asked])
        answer = self._call("GetPreferredAllocation", request, wire.PreferredAllocationResponse)
        return list(answer.container_responses[0].device_ids)

    def stream(self):
        method = "/v1beta1.DevicePlugin/ListAndWatch"
        return self._channel.unary_stream(method, None, wire.ListAndWatchResponse.FromString)(b"", timeout=30)

    def watch(self):
        threading.Thread(target=self._keep_lists, args=[self.stream()], daemon=True).start()

    def close(self):
        self._channel.close()

    def _keep_lists(self, stream):
        with suppress(grpc.RpcError):
            for message in stream:
                self.lists.append(list(message.devices))
        self.ended.set()

    def _call(self, method, request, reply):
        call = self._channel.unary_unary(f"/v1beta1.DevicePlugin/{method}", None, reply.FromString)
        return call(request.SerializeToString(), timeout=5)


class MockKubelet:
    def __init__(self, directory):
        self.socket = directory / "kubelet.sock"
        self.requests = []
        self.plugins = {}
        self.watches = True
        self._clients = []

    def start(self, clear=True):
        for path in self.socket.parent.glob("*.sock") if clear else ():
            path.unlink()
        register = grpc.unary_unary_rpc_method_handler(self._register, wire.RegisterRequest.FromString)
        self._server = serve(self.socket, "v1beta1.Registration", {"Register": register})

    def stop(self, hang_up=True):
        self._server.stop(0).wait()
        while hang_up and self._clients:
            self._clients.pop().close()
        self.plugins = {}

    def ids(self, resource):
        return [device.id for device in self.plugins[resource].lists[-1]]

    def _register(self, request, call):
        if "/" not in request.resource_name:
            call.abort(grpc.StatusCode.UNKNOWN, f'the ResourceName "{request.resource_name}" is invalid')
        client = PluginClient(self.socket.parent / request.endpoint)
        self._clients.append(client)
        client.options()  # The kubelet dials back inside this call.
        self.requests.append(request)
        self.plugins[request.resource_name] = client
        if self.watches:
            client.watch()
        return b""


def serve(socket, service, methods):
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server
