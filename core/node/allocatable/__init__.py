"""Decides which devices a node offers, and describes them for DRA, the kubelet and the node's labels."""
