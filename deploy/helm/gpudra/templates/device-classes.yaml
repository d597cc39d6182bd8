{{- $version := include "gpudra.resourceApiVersion" . }}
{{- if and $version .Values.deviceClasses.create }}
{{- range $name, $class := include "gpudra.classes" . | fromYaml }}
---
apiVersion: {{ $version }}
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpudra.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: {{ $class.selector }}
  {{- if and $class.resource (eq $version "resource.k8s.io/v1") }}
  extendedResourceName: {{ $class.resource }}
  {{- end }}
{{- end }}
{{- end }}
