# A team's manifests from Kubernetes 1.28.
apiVersion: v1
kind: Namespace
metadata:
  name: research  # Billing knows it by this name.
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaim
metadata: {namespace: research, name: kept}
spec:
  allocationMode: Immediate
  resourceClassName: gpu.nvidia.com
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimTemplate
metadata: {namespace: research, name: one-gpu}
spec:
  spec:
    resourceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: solver}
spec:
  containers:
  - name: main
    image: ubuntu:22.04
    resources:
      claims: [{name: gpu}]
  resourceClaims:
  - name: gpu
    source:
      resourceClaimTemplateName: one-gpu
