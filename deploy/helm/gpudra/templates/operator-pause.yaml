{{- /*
Before it touches the driver, the GPU Operator changes the label below and waits for the pods of DaemonSets that
have it in their nodeSelector. The agent must stay, so that GPU pods can end, and this pod leaves in its place.
*/}}
{{- $values := .Values.operatorPause | default dict }}
{{- if ne (toString $values.enabled) "false" }}
{{- $part := dict "root" . "part" "pause" }}
{{- $clusterWide := merge (dict "clusterWide" true) $part }}
{{- $timeout := int ($values.timeoutSeconds | default 90) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpudra.partMetadata" $part | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpudra.partMetadata" $clusterWide | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpudra.partMetadata" $clusterWide | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gpudra.partName" $part }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpudra.partName" $part }}
    namespace: {{ include "gpudra.namespace" . | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpudra.partMetadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpudra.partSelector" $part | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- merge (include "gpudra.partSelector" $part | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpudra.partName" $part }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $timeout 10 }}
      nodeSelector:
        {{- merge (dict "nvidia.com/gpu.deploy.client" "true") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- include "gpudra.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: pause
          image: {{ include "gpudra.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Only a shell idles here. A preStop hook would be cut short if the container runtime were restarted,
          # which the Operator's toolkit does when it stops for the same pause.
          command:
            - sh
            - -c
            - |
              trap : TERM
              sleep infinity & wait
              trap '' TERM
              exec gpudra await-pause --timeout={{ $timeout }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
