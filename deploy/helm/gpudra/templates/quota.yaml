{{- if .Values.criticalPodQuota }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpudra.agentName" . }}
  namespace: {{ include "gpudra.namespace" . | quote }}
  labels:
    {{- include "gpudra.labels" . | nindent 4 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ quote .Values.priorityClassName }}]
{{- end }}
