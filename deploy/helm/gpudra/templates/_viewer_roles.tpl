{{/* Each role for people, with its key under `roles` in the values. */}}
{{- define "gpudra.viewerRoles" -}}
# What `explain` needs beyond Kubernetes' role `view` in the user's namespace. It has no pods.
- value: viewer
  suffix: viewer
  kind: ClusterRole
  rules:
    - apiGroups: [""]
      resources: [nodes]
      verbs: [get, list]
    - apiGroups: [resource.k8s.io]
      resources: [resourceclaims, resourceslices, deviceclasses, devicetaintrules]
      verbs: [list]
    # `view` has these only from Kubernetes 1.33.
    - apiGroups: [resource.k8s.io]
      resources: [resourceclaims, resourceclaimtemplates]
      verbs: [get]
# What `status`, `doctor`, `top`, `dashboard` and `simulate --cluster` need.
- value: fleetViewer
  suffix: fleet-viewer
  kind: ClusterRole
  rules:
    - apiGroups: [""]
      resources: [nodes, pods, events]
      verbs: [get, list, watch]
    - apiGroups: [resource.k8s.io]
      resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses, devicetaintrules]
      verbs: [get, list, watch]
    - apiGroups: [apps]
      resources: [daemonsets]
      verbs: [get, list, watch]
    # `explain` and `top` need namespaces for a namespaceSelector, and `simulate --cluster` needs all of these.
    - apiGroups: [""]
      resources: [namespaces, resourcequotas, limitranges]
      verbs: [list]
    - apiGroups: [scheduling.k8s.io]
      resources: [priorityclasses]
      verbs: [list]
    - apiGroups: [node.k8s.io]
      resources: [runtimeclasses]
      verbs: [list]
    # `doctor` reads the feature gates from the API server's metrics.
    - nonResourceURLs: [/metrics]
      verbs: [get]
# `top` and `dashboard` reach the agents through the API server.
- value: fleetViewer
  suffix: fleet-viewer
  kind: Role
  rules:
    - apiGroups: [""]
      resources: [pods/proxy]
      verbs: [get]
{{- end -}}
