{{- /* Helm renders the deepest templates first, so no other fails on a value before this one has named it. */ -}}
{{- $faults := "" -}}
{{- range list "keys" "image" "fakeGpus" "config" "repair" "migLayouts" "api" "pod" -}}
  {{- $faults = print $faults (include (print "gpudra.check." .) $) -}}
{{- end -}}
{{- with trim $faults -}}
  {{- fail (print "these values cannot be used:" (nindent 2 .)) -}}
{{- end -}}
