{{- $modes := list }}
{{- range uniq (list .Values.defaultMode "node" "sidecar") }}
  {{- if (get $.Values .).enabled }}{{ $modes = append $modes . }}{{ end }}
{{- end }}
{{- if not $modes }}{{ fail "Set node.enabled or sidecar.enabled." }}{{ end }}
{{- $capture := .Values.sidecar.capture }}
{{- if eq $capture "auto" }}{{ $capture = ternary "cni" "init" .Values.node.enabled }}{{ end }}
{{- if and (eq $capture "cni") (not .Values.node.enabled) }}
  {{- fail "sidecar.capture=cni needs node.enabled, which installs the plugin. Set that, or use init." }}
{{- end }}
{{- /* Sinks read the log back, so with them it is a file in the state directory, and one more sink prints it. */}}
{{- $audit := dict "file" "/dev/stdout" }}
{{- if (.Values.config.audit | default dict).sinks }}
  {{- $audit = fromYaml "{rotate_at: 100MiB, keep_files: 9, sinks: {stdout: {type: stdout}}}" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tollkeep
  {{- include "tollkeep.namespaced" . | nindent 2 }}
data:
  config.yaml: |
    {{- mergeOverwrite (fromYaml "{version: 1, limits: {drain: 5s}}") (dict "audit" $audit) .Values.config | toYaml | nindent 4 }}
  injection.json: |
    {
      "image": {{ include "tollkeep.image" . | toJson }},
      "imagePullPolicy": {{ toJson .Values.image.pullPolicy }},
      "imagePullSecrets": {{ include "tollkeep.pullSecrets" . }},
      "modes": {{ toJson $modes }},
      "capture": {{ toJson $capture }},
      "initResources": {{ toJson .Values.init.resources }},
      "sidecarResources": {{ toJson .Values.sidecar.resources }},
      "sidecarMetricsPort": {{ ternary .Values.metrics.sidecarPort "null" .Values.metrics.enabled }},
      "logging": {{ include "tollkeep.logging" . }},
      "isolatedRuntimeClasses": {{ toJson .Values.node.isolatedRuntimeClasses }},
      "sidecarRuntimeClasses": {{ toJson .Values.sidecar.runtimeClasses }}
    }
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
