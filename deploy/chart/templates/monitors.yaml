{{- $monitor := .Values.metrics.podMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.metrics.enabled }}{{ fail "metrics.podMonitor.enabled needs metrics.enabled. Set that too." }}{{ end }}
{{- range $mode := list "node" "sidecar" }}
{{- if (get $.Values $mode).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tollkeep-{{ $mode }}
  {{- include "tollkeep.namespaced" $ | nindent 2 }}
    {{- range $key, $value := $monitor.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- if eq $mode "node" }}
  selector:
    matchLabels: {{ include "tollkeep.selector" "node" }}
  {{- else }}
  # A namespace can enrol pods that have no label, so only the port's name tells a sidecar.
  namespaceSelector: {any: true}
  selector: {}
  {{- end }}
  podMetricsEndpoints:
    - port: tollkeep-stats
      interval: {{ $monitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: {{ ternary "gateway" "tollkeep-sidecar" (eq $mode "node") }}
          action: keep
        - {targetLabel: job, replacement: tollkeep}
{{- end }}
{{- end }}
{{- end }}
