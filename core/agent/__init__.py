"""The node agent's use cases: each is called by the kubelet or by one loop."""
