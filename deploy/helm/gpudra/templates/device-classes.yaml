{{- $version := include "gpudra.resourceApiVersion" . }}
{{- if and $version .Values.deviceClasses.create }}
{{- $values := include "gpudra.classValues" . | fromYaml }}
{{- range $name, $class := include "gpudra.classes" . | fromYaml }}
{{- $resource := ternary "nvidia.com/gpu" $class.resource (eq $name $values.gpuResourceClass) }}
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
  {{- if and $resource $values.extendedResources (eq $version "resource.k8s.io/v1") }}
  extendedResourceName: {{ $resource }}
  {{- end }}
{{- end }}
{{- end }}
