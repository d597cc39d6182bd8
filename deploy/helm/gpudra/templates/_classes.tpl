{{/*
Each class by name, with its `selector` and any extended `resource`. A selector that reads a missing attribute
stops its pod on every node, so each tests before it reads.
*/}}
{{- define "gpudra.classes" -}}
{{- $attributes := "device.attributes['gpu.nvidia.com']" -}}
{{- $ofType := printf "device.driver == 'gpu.nvidia.com' && %s.type ==" $attributes -}}
gpu.nvidia.com:
  selector: {{ $ofType }} 'gpu'
  resource: nvidia.com/gpu
mig.nvidia.com:
  selector: {{ $ofType }} 'mig'
vfio.gpu.nvidia.com:
  selector: {{ $ofType }} 'vfio'
unshared.gpu.nvidia.com:
  selector: {{ $ofType }} 'gpu' && !('sharing' in {{ $attributes }})
{{- range $name, $sharing := dict "time-sliced" "time-slicing" "mps" "mps" "shared-by-memory" "memory" }}
{{ $name }}.gpu.nvidia.com:
  selector: {{ $ofType }} 'gpu' && 'sharing' in {{ $attributes }} && {{ $attributes }}.sharing == '{{ $sharing }}'
{{- end }}
{{- range .Files.Get "mig-profiles.yaml" | fromYamlArray }}
profile-{{ replace "+" "." . }}.mig.nvidia.com:
  selector: {{ $ofType }} 'mig' && {{ $attributes }}.profile == '{{ . }}'
  resource: nvidia.com/mig-{{ replace "+" "." . }}
{{- end }}
{{- end -}}
