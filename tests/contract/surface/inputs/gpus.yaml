# Every key of a file of custom GPUs.
gpus:
- model: h100
  count: 1
  uuid: GPU-01234567-89ab-cdef-0123-456789abcdef
  minor: 3
  persistenceMode: false
  clique: 01234567-89ab-cdef-0123-456789abcdef.1
  mig: [3g.40gb]
  productName: Custom
  memoryMiB: 81559
  timeSliceSettable: true
  timeSliceReadable: true
