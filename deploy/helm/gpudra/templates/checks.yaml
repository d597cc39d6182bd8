{{- $faults := "" -}}
{{- range list "nvidiaValues" "fakeGpus" "config" "api" "pod" -}}
  {{- $faults = print $faults (include (print "gpudra.check." .) $) -}}
{{- end -}}
{{- with trim $faults -}}
  {{- fail (print "these values cannot be used:" (nindent 2 .)) -}}
{{- end -}}
