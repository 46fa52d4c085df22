{{- /* Here and not in crds/, which Helm never upgrades. `tollkeep kubernetes crds` prints the file. */}}
{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $definition := fromYaml . }}
{{- if $.Values.crds.keep }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
