# One Deployment over nodes of different models. Each replica takes four GPUs of one model.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-alike
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 4
      constraints:
      - matchAttribute: gpu.nvidia.com/productName
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 3
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: four-alike}
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
        resources:
          claims: [{name: gpus}]
