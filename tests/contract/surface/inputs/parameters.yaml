# Every key and choice of a claim's opaque parameters.
- {kind: GpuConfig, sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Default}}}
- {kind: GpuConfig, sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Short}}}
- {kind: GpuConfig, sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Medium}}}
- {kind: GpuConfig, sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Long}}}
- kind: GpuConfig
  sharing:
    strategy: MPS
    mpsConfig:
      defaultActiveThreadPercentage: 50
      defaultPinnedDeviceMemoryLimit: 1Gi
      defaultPerDevicePinnedMemoryLimit: {"0": 2Gi}
      multiUser: true
- {kind: MigDeviceConfig, sharing: {strategy: MPS, mpsConfig: {defaultActiveThreadPercentage: 50}}}
