{{- with .Values.config.map }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpudra.configMapName" $ }}
  namespace: {{ include "gpudra.namespace" $ | quote }}
  labels:
    {{- include "gpudra.labels" $ | nindent 4 }}
data:
  {{- range $name, $config := . }}
  {{- dict $name (include "gpudra.configText" $config) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
