"""What the kubelet speaks."""
