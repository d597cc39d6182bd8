{{/*
Each class by name, with its `selector` and, for a MIG profile, its `resource`. A selector that reads a missing
attribute stops its pod on every node, so each tests before it reads.
*/}}
{{- define "gpudra.classes" -}}
{{- $attributes := "device.attributes['gpu.nvidia.com']" -}}
{{- $ofType := printf "device.driver == 'gpu.nvidia.com' && %s.type ==" $attributes -}}
gpu.nvidia.com:
  selector: {{ $ofType }} 'gpu'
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
{{- range concat (.Files.Get "mig-profiles.yaml" | fromYamlArray) (.Values.deviceClasses.extraMigProfiles | default list) | uniq }}
profile-{{ replace "+" "." . }}.mig.nvidia.com:
  selector: {{ $ofType }} 'mig' && {{ $attributes }}.profile == '{{ . }}'
  resource: nvidia.com/mig-{{ replace "+" "." . }}
{{- end }}
{{- end -}}

{{/* The classes' values. After an upgrade with --reuse-values, the newer keys are missing. */}}
{{- define "gpudra.classValues" -}}
extendedResources: {{ dig "extendedResources" true .Values.deviceClasses }}
gpuResourceClass: {{ .Values.deviceClasses.gpuResourceClass | default "gpu.nvidia.com" }}
{{- end -}}

{{/* What becomes of a pod that asks for nvidia.com/gpu on a node that uses DRA. Helm cannot see feature gates. */}}
{{- define "gpudra.poolNote" -}}
{{- $values := include "gpudra.classValues" . | fromYaml -}}
{{- $release := .Capabilities.KubeVersion.Version -}}
{{- $byDefault := semverCompare ">=1.36.0-0" $release -}}
{{- $whyNone := "" -}}
{{- if not .Values.deviceClasses.create -}}
  {{- $whyNone = "deviceClasses.create is false" -}}
{{- else if not $values.extendedResources -}}
  {{- $whyNone = "deviceClasses.extendedResources is false" -}}
{{- else if eq $values.gpuResourceClass "none" -}}
  {{- $whyNone = "deviceClasses.gpuResourceClass is none" -}}
{{- else if ne (include "gpudra.resourceApiVersion" .) "resource.k8s.io/v1" -}}
  {{- $whyNone = "the classes are not written in resource.k8s.io/v1 (resourceApiVersion)" -}}
{{- end -}}
{{- if semverCompare "<1.34.0-0" $release -}}
Before Kubernetes 1.34, pods that ask for nvidia.com/gpu get no GPU from DRA. For those, set api=device-plugin.
{{- else if $whyNone -}}
No class of this chart serves nvidia.com/gpu, because {{ $whyNone }}.
Pods that ask for it get a GPU from DRA only if another class has that extendedResourceName
{{- if not $byDefault }},
and the feature gate DRAExtendedResource is on{{ end }}. Otherwise set api=device-plugin.
{{- else if $byDefault -}}
Pods that ask for nvidia.com/gpu (the class {{ $values.gpuResourceClass }}) or nvidia.com/mig-<profile> use
the same GPUs as claims, unless the feature gate DRAExtendedResource has been turned off.
{{- else -}}
Before Kubernetes 1.36, pods that ask for nvidia.com/gpu or nvidia.com/mig-<profile> get a GPU from DRA only
with the feature gate DRAExtendedResource. It is off if this prints nothing:

  kubectl get deviceclass {{ $values.gpuResourceClass }} --output 'jsonpath={.spec.extendedResourceName}'

Then turn it on in the API server, the scheduler, the controller manager and the kubelets, and run `helm upgrade`
again. Or set api=device-plugin.
{{- end -}}
{{- end -}}
