{{/* A cluster has one Tollkeep, since pods' labels and nodes' paths name no release. So objects have fixed names. */}}

{{- define "tollkeep.labels" -}}
labels:
  app.kubernetes.io/name: tollkeep
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tollkeep.namespaced" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "tollkeep.labels" . }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "tollkeep.selector" -}}
{app.kubernetes.io/name: tollkeep, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{- define "tollkeep.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tollkeep.pullSecrets" -}}
[{{ range $i, $name := .Values.image.pullSecrets }}{{ if $i }}, {{ end }}{"name": {{ quote $name }}}{{ end }}]
{{- end }}

{{/* The variables that shape a container's log, as JSON. */}}
{{- define "tollkeep.logging" -}}
{{- $log := .Values.logging -}}
{{ list (dict "name" "TOLLKEEP_LOG_FORMAT" "value" $log.format) (dict "name" "TOLLKEEP_LOG_LEVEL" "value" $log.level) | toJson }}
{{- end }}

{{/* Takes the root, a user and the capabilities to keep. */}}
{{- define "tollkeep.container" -}}
{{- $root := index . 0 -}}
image: {{ include "tollkeep.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsUser: {{ index . 1 }}
  runAsGroup: {{ index . 1 }}
  runAsNonRoot: {{ ne (index . 1) 0 }}
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  capabilities: {drop: [ALL], add: {{ slice . 2 | toJson }}}
  {{- if not (has "SYS_ADMIN" .) }}
  allowPrivilegeEscalation: false
  {{- end }}
{{- end }}

{{/* Takes a path. The controller adds the caBundle. */}}
{{- define "tollkeep.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
timeoutSeconds: 10
clientConfig:
  service: {namespace: {{ (index . 0).Release.Namespace | quote }}, name: tollkeep, path: {{ index . 1 }}}
{{- end }}
