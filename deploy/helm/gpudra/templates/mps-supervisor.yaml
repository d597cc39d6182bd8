{{- if .Values.mpsSupervisor.enabled }}
{{- $plugins := print (clean .Values.kubeletRoot) "/plugins" }}
{{- $state := print $plugins "/gpu.nvidia.com" }}
{{- /* The supervisor works out the same name. */}}
{{- $shm := print "/dev/shm/gpudra-mps-" (print $state "/mps" | sha256sum | trunc 16) }}
{{- $component := dict "app.kubernetes.io/component" "mps-supervisor" }}
{{- $selector := merge (dict) $component (include "gpudra.agentSelector" . | fromYaml) }}
{{- $context := include "gpudra.securityContext" . | fromYaml }}
{{- if and (not $context.privileged) (not (hasKey (.Values.securityContext | default dict) "capabilities")) }}
{{- /* To remove the shared memory that other users' pods leave behind. */}}
{{- $_ := set $context "capabilities" (dict "drop" (list "ALL") "add" (list "DAC_OVERRIDE")) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpudra.name" . }}-mps
  namespace: {{ include "gpudra.namespace" . | quote }}
  labels:
    {{- merge (dict) $component (include "gpudra.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: {{ .Values.mpsSupervisor.updateStrategy }}
  template:
    metadata:
      labels:
        {{- merge (dict) $selector (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The account is for what admission grants it, such as an OpenShift SCC. The pod gets no token.
      serviceAccountName: {{ include "gpudra.agentName" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # An MPS server knows its clients by their process IDs.
      hostPID: true
      {{- range $key := list "priorityClassName" "runtimeClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: supervisor
          image: {{ include "gpudra.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [mps-supervisor]
          env:
            {{- $settings := include "gpudra.settings" . | fromYaml }}
            {{- range list "KUBELET_PLUGINS_DIRECTORY_PATH" "LOG_FORMAT" "LOG_LEVEL" "NVIDIA_VISIBLE_DEVICES" }}
            - name: {{ . }}
              value: {{ get $settings . | quote }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- toYaml $context | nindent 12 }}
          {{- with .Values.mpsSupervisor.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $state }}}
            - {name: shm, mountPath: {{ $shm }}}
            {{- if not .Values.fakeGpus }}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: stage, mountPath: /run/gpudra-mps}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote $state }}, type: DirectoryOrCreate}
        - name: shm
          hostPath: {path: {{ $shm }}, type: DirectoryOrCreate}
        {{- if not .Values.fakeGpus }}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: stage
          emptyDir: {}
        {{- end }}
{{- end }}
