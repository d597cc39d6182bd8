apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: search}
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search}
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search, team: search}
    spec:
      resourceClaims:
      - {name: gpu, resourceClaimName: search}
      containers:
      - name: main
        image: ubuntu:24.04
        command: [sh, -c, trap exit TERM; sleep 86400 & wait]
        resources:
          claims: [{name: gpu}]
