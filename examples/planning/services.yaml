# Forty model servers that state their memory, from 3 to 60 GiB and 486 GiB in all:
#   gpudra plan --node-type h100 examples/planning/services.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: embeddings}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 3Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embeddings}
spec:
  replicas: 10
  selector: {matchLabels: {app: embeddings}}
  template:
    metadata: {labels: {app: embeddings}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: embeddings}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: rerankers}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 6Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rerankers}
spec:
  replicas: 8
  selector: {matchLabels: {app: rerankers}}
  template:
    metadata: {labels: {app: rerankers}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: rerankers}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: speech}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 8Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: speech}
spec:
  replicas: 6
  selector: {matchLabels: {app: speech}}
  template:
    metadata: {labels: {app: speech}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: speech}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: assistants}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 14Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: assistants}
spec:
  replicas: 8
  selector: {matchLabels: {app: assistants}}
  template:
    metadata: {labels: {app: assistants}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: assistants}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: vision}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 18Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vision}
spec:
  replicas: 3
  selector: {matchLabels: {app: vision}}
  template:
    metadata: {labels: {app: vision}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: vision}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: coders}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 28Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coders}
spec:
  replicas: 3
  selector: {matchLabels: {app: coders}}
  template:
    metadata: {labels: {app: coders}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: coders}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: chat}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 50Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  replicas: 1
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: chat}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: reasoning}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          capacity: {requests: {memory: 60Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reasoning}
spec:
  replicas: 1
  selector: {matchLabels: {app: reasoning}}
  template:
    metadata: {labels: {app: reasoning}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: reasoning}]
      containers:
      - name: server
        image: ubuntu:24.04
        command: [sleep, infinity]
        resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
