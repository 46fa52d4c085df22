# The controller fills these in, so no key passes through Helm, and an upgrade leaves them as they are.
{{- range list "tollkeep-root" "tollkeep-webhook" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  {{- include "tollkeep.namespaced" $ | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: tollkeep
  {{- include "tollkeep.namespaced" . | nindent 2 }}
spec:
  selector: {{ include "tollkeep.selector" "controller" }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: sidecars, port: 8444, targetPort: sidecars}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tollkeep-controller
  {{- include "tollkeep.namespaced" . | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{ include "tollkeep.selector" "controller" }}
  template:
    metadata:
      labels: {{ include "tollkeep.selector" "controller" }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
    spec:
      serviceAccountName: tollkeep-controller
      enableServiceLinks: false
      imagePullSecrets: {{ include "tollkeep.pullSecrets" . }}
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      nodeSelector: {{ mergeOverwrite (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector | toJson }}
      tolerations: {{ append .Values.controller.tolerations (dict "key" "tollkeep.io/not-ready" "operator" "Exists") | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "tollkeep.selector" "controller" }}
      containers:
        - name: controller
          {{- include "tollkeep.container" (list . 65532) | nindent 10 }}
          command: [tollkeep, kubernetes, controller]
          args: [--config, /etc/tollkeep/config.yaml, --injection, /etc/tollkeep/injection.json]
          env: {{ include "tollkeep.logging" . }}
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: sidecars, containerPort: 8444}
          startupProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /ready}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /ready}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /ready}
            timeoutSeconds: 5
            failureThreshold: 6
          # It answers on while the Service forgets it.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/tollkeep, readOnly: true}
      volumes:
        - {name: config, configMap: {name: tollkeep}}
{{- if gt (int .Values.controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tollkeep-controller
  {{- include "tollkeep.namespaced" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "tollkeep.selector" "controller" }}
{{- end }}
