# One Deployment over nodes of three models. Each replica takes four GPUs of one model.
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
---
# A GPU chosen by its memory, with a long time slice.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: gpu, resourceClaimTemplateName: large-memory}
      containers:
      - name: trainer
        image: ubuntu:24.04
        command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
        resources:
          claims: [{name: gpu}]
---
# Two pods that share one claim, and so one Tesla P4.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebook
spec:
  replicas: 2
  serviceName: notebook
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      nodeSelector: {kubernetes.io/hostname: mixed}
      resourceClaims:
      - {name: gpu, resourceClaimName: shared}
      containers:
      - name: jupyter
        image: ubuntu:24.04
        command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
        resources:
          claims: [{name: gpu}]
