"""Speaks gRPC with the kubelet and the container runtime: DRA, device plugin, pod resources and CRI."""
