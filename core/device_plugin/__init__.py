"""What the device-plugin API needs, since it never says when a pod has ended."""
