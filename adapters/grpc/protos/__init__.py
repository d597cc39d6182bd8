"""The kubelet's messages. `make protos` regenerates the Python from the .proto files."""
