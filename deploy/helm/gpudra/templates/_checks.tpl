{{/* What the schema cannot check, or cannot explain. Each check prints a line for each fault. */}}

{{/* The schema's properties, which a template cannot read. */}}
{{- define "gpudra.knownKeys" -}}
admissionPolicy affinity api cdiRoot compatWithCPUManager config containerRuntimeEndpoint criticalPodQuota
deviceClasses deviceIDStrategy deviceListStrategy devicePluginsPath driverSearchPath enabled env evictions
extraVolumeMounts extraVolumes failOnInitError fakeGpus fullnameOverride gdrcopyEnabled gdsEnabled global hostPID
httpPort image imagePullSecrets immediateClaims kubeletRoot logFormat logLevel metrics mig migLayouts migStrategy
mofedEnabled mpsSupervisor namespaceOverride nodeSelector nvidiaCDIHookPath nvidiaDevRoot nvidiaDriverRoot
operatorPause podAnnotations podLabels podSecurityContext priorityClassName repair resourceApiVersion resources roles
runtimeClassName securityContext strictTuning tolerations uninstallCheck updateStrategy
{{- end -}}

{{/* A fault that the schema finds stops Helm before any template, so the schema leaves all keys of NVIDIA's to this. */}}
{{- define "gpudra.check.keys" -}}
{{- $advice := .Files.Get "nvidia-values.yaml" | fromYaml -}}
{{- $known := regexSplit "\\s+" (include "gpudra.knownKeys" .) -1 -}}
{{- range $key, $value := .Values -}}
  {{- if and (has $key (list "kubeletPlugin" "mig" "resources" "config")) (kindIs "map" $value) -}}
    {{- range $inner, $_ := $value -}}
      {{- $path := printf "%s.%s" $key $inner -}}
      {{- if or (hasKey $advice $path) (has $key (list "kubeletPlugin" "mig")) -}}
        {{- printf "%s: %s\n" $path (get $advice $path | default "remove it; it has no counterpart") -}}
      {{- end -}}
    {{- end -}}
  {{- else if has $key (list "allowDefaultNamespace" "gpuResourcesEnabledOverride") -}}
    {{- if ne (toJson $value) "true" }}{{ printf "%s: %s\n" $key (get $advice $key) }}{{ end -}}
  {{- else if or (not (has $key $known)) (and (eq $key "deviceClasses") (kindIs "slice" $value)) -}}
    {{- printf "%s: %s\n" $key (get $advice $key | default "this chart has no such value; correct its spelling, or remove it") -}}
  {{- end -}}
{{- end -}}
{{- if not .Values.config -}}
  {{- print "config: remove it; it cannot be null\n" -}}
{{- end -}}
{{- end -}}

{{/* A mirror keeps the last part of the name, so the registry is not looked at. */}}
{{- define "gpudra.check.image" -}}
{{- $nvidias := list "k8s-device-plugin" "k8s-dra-driver" "k8s-dra-driver-gpu" "dra-driver-nvidia-gpu" "gpu-feature-discovery" "gpu-operator" -}}
{{- if has (base .Values.image.repository) $nvidias -}}
  {{- printf "image.repository: %s is NVIDIA's image; name gpudra's, and its tag\n" .Values.image.repository -}}
{{- end -}}
{{- end -}}

{{- define "gpudra.check.fakeGpus" -}}
{{- $models := splitList " " "k80 p4 p40 p100 v100 v100-32gb v100-pcie t4 a10 a10g a30 a100-40gb a100-80gb a100-80gb-pcie l4 l40s rtx3090 rtx4090 h100 h100-nvl h200 b200 gb10" -}}
{{- $spec := .Values.fakeGpus | default "" -}}
{{- $types := .Files.Get "instance-types.yaml" | fromYamlArray -}}
{{- $isType := has (regexReplaceAll "@mig(=[^,]+)?$" (lower $spec | nospace) "") $types -}}
{{- if and $spec (ne $spec "none") (not (hasPrefix "/" $spec)) (not $isType) -}}
  {{- range splitList "," (lower $spec | nospace | trimAll ",") -}}
    {{- $model := regexFind "^[^:@]*" . -}}
    {{- if not (regexMatch "^[^:@]+(:[0-9]+)?(@mig(=.+)?)?$" .) -}}
      {{- printf "fakeGpus: %q does not describe GPUs; write MODEL[:COUNT][@mig[=PROFILE/...]]\n" . -}}
    {{- else if has $model $types -}}
      {{- printf "fakeGpus: the instance type %q is a whole node; write it without a count or other GPUs\n" $model -}}
    {{- else if regexMatch "[._]|-.+-.*[0-9]g?$" $model -}}
      {{- printf "fakeGpus: the instance type %q is not known; the chart's instance-types.yaml lists those that are\n" $model -}}
    {{- else if not (has $model $models) -}}
      {{- printf "fakeGpus: there is no model %q; the models are %s\n" $model (join ", " $models) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and $spec (ne (include "gpudra.driverRoot" .) "/") -}}
  {{- print "nvidiaDriverRoot: simulated GPUs have no driver root; remove it or fakeGpus\n" -}}
{{- end -}}
{{- if and $spec .Values.driverSearchPath -}}
  {{- print "driverSearchPath: simulated GPUs have no driver to search for; remove it or fakeGpus\n" -}}
{{- end -}}
{{- if and $spec .Values.nvidiaCDIHookPath -}}
  {{- print "nvidiaCDIHookPath: simulated GPUs use no hook; remove it or fakeGpus\n" -}}
{{- end -}}
{{- end -}}

{{/* This refuses the configs that the agent would. What depends on GPUs is left to `gpudra validate`. */}}
{{- define "gpudra.check.config" -}}
{{- $known := list "version" "flags" "resources" "sharing" "imex" "gpus" "repair" -}}
{{- $schema := .Files.Get "config-schema.yaml" | fromYaml -}}
{{- with .Values.config -}}
  {{- if and .name .map -}}
    {{- print "config.name: set this or config.map, not both\n" -}}
  {{- end -}}
  {{- if and .default (not .name) (not (hasKey (.map | default dict) .default)) -}}
    {{- printf "config.default: config.map has no config named %q, and config.name is not set\n" .default -}}
  {{- end -}}
  {{- range $name, $config := .map -}}
    {{- $content := include "gpudra.configText" $config | fromYaml -}}
    {{- $strays := without (keys $content | sortAlpha) "version" "flags" "resources" "sharing" "imex" "gpus" "repair" -}}
    {{- if $content.Error -}}
      {{- printf "config.map.%s: this is not a YAML mapping: %s\n" $name $content.Error -}}
    {{- else if $content.kind -}}
      {{- printf "config.map.%s: this is a %v manifest, not a config file\n" $name $content.kind -}}
    {{- else if $strays -}}
      {{- printf "config.map.%s: only %s may be at the top level, not %s; check the indentation\n" $name (join ", " $known) (join ", " $strays) -}}
    {{- else if ne (toString ($content.version | default "v1")) "v1" -}}
      {{- printf "config.map.%s: the version must be v1, not %v\n" $name $content.version -}}
    {{- else -}}
      {{- include "gpudra.check.value" (list (printf "config.map.%s: " $name) "" $content $schema) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "gpudra.check.repair" -}}
{{- if not (has (include "gpudra.repair" .) (list "off" "evict" "reset")) -}}
  {{- $note := ternary ", as YAML reads an unquoted on or yes," "" (kindIs "bool" .Values.repair) -}}
  {{- printf "repair: it is %s%s but must be off, evict or reset\n" (toJson .Values.repair) $note -}}
{{- end -}}
{{- end -}}

{{/* The layouts themselves are left to `gpudra validate`, and to the agent. */}}
{{- define "gpudra.check.migLayouts" -}}
{{- with .Values.migLayouts -}}
  {{- if and (or .name .file) (ne $.Values.mig "declared") -}}
    {{- printf "migLayouts: nothing reads it with mig: %s; remove it, or set mig to declared\n" $.Values.mig -}}
  {{- end -}}
  {{- if and .name .file -}}
    {{- print "migLayouts.name: set this or migLayouts.file, not both\n" -}}
  {{- end -}}
  {{- with .file -}}
    {{- $content := include "gpudra.configText" . | fromYaml -}}
    {{- if $content.Error -}}
      {{- print "migLayouts.file: this is not a YAML mapping; give the file's content, as --set-file does\n" -}}
    {{- else if $content.kind -}}
      {{- printf "migLayouts.file: this is a %v manifest; give only the file in it, or set migLayouts.name\n" $content.kind -}}
    {{- else if not (get $content "mig-configs") -}}
      {{- print "migLayouts.file: it has no layouts under mig-configs; check the indentation\n" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "gpudra.check.api" -}}
{{- if and (eq .Values.api "dra") (not (include "gpudra.resourceApiVersion" .)) -}}
  {{- print "api: this cluster does not serve DRA, which is on by default from Kubernetes 1.34; set auto or device-plugin\n" -}}
{{- end -}}
{{- end -}}

{{- define "gpudra.check.pod" -}}
{{- $settings := include "gpudra.settings" . | fromYaml -}}
{{- range .Values.env -}}
  {{- if or (hasKey $settings .name) (eq .name "NODE_NAME") -}}
    {{- printf "env: the chart sets %s itself; use the chart's value for it\n" .name -}}
  {{- end -}}
{{- end -}}
{{- range $label, $_ := include "gpudra.agentSelector" . | fromYaml -}}
  {{- if hasKey ($.Values.podLabels | default dict) $label -}}
    {{- printf "podLabels: the chart sets %s itself\n" $label -}}
  {{- end -}}
{{- end -}}
{{- if not (has (dig "rollingUpdate" "maxSurge" 0 .Values.updateStrategy | toString) (list "0" "0%")) -}}
  {{- print "updateStrategy.rollingUpdate.maxSurge: two agents cannot serve one node; use maxUnavailable\n" -}}
{{- end -}}
{{- if and .Values.criticalPodQuota (not .Values.priorityClassName) -}}
  {{- print "criticalPodQuota: it is for priorityClassName, which is empty\n" -}}
{{- end -}}
{{- if has .Values.metrics.path (list "/healthz" "/readyz") -}}
  {{- printf "metrics.path: %s is taken by a probe\n" .Values.metrics.path -}}
{{- end -}}
{{- end -}}
