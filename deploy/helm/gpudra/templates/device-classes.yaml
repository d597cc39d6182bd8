{{- $version := include "gpudra.resourceApiVersion" . }}
{{- if and $version .Values.deviceClasses.create }}
{{- range $name, $type := dict "gpu.nvidia.com" "gpu" "mig.nvidia.com" "mig" "vfio.gpu.nvidia.com" "vfio" }}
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
        expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == '{{ $type }}'
{{- end }}
{{- end }}
