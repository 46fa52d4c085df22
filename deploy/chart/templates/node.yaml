{{- if .Values.node.enabled }}
{{- $node := .Values.node }}
{{- $installer := list "tollkeep" "kubernetes" "install-cni" "--bin-dir" $node.cniBinDir "--conf-dir" $node.cniConfDir }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tollkeep-node
  {{- include "tollkeep.namespaced" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{ include "tollkeep.selector" "node" }}
  template:
    metadata:
      labels: {{ include "tollkeep.selector" "node" }}
      annotations:
        checksum/config: {{ list .Values.config .Values.files | toJson | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: gateway
    spec:
      serviceAccountName: tollkeep-node
      enableServiceLinks: false
      # It starts before the pod network does, and must know the node's addresses to keep pods from them.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      imagePullSecrets: {{ include "tollkeep.pullSecrets" . }}
      priorityClassName: {{ quote $node.priorityClassName }}
      nodeSelector: {{ mergeOverwrite (dict "kubernetes.io/os" "linux") $node.nodeSelector | toJson }}
      tolerations: {{ toJson $node.tolerations }}
      containers:
        - name: gateway
          {{- include "tollkeep.container" (list . 0) | nindent 10 }}
          command: [tollkeep, kubernetes, node]
          args:
            - --config=/etc/tollkeep/config.yaml
            - --ca=/etc/tollkeep-root
            - --state-dir=/var/lib/tollkeep
            - --health=127.0.0.1:{{ $node.healthPort }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- range concat (include "tollkeep.logging" . | fromJsonArray) $node.env }}
            - {{ toJson . }}
            {{- end }}
          {{- if .Values.metrics.enabled }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TOLLKEEP_METRICS_PORT, value: {{ quote .Values.metrics.nodePort }}}
          ports:
            - {name: tollkeep-stats, containerPort: {{ .Values.metrics.nodePort }}}
          {{- end }}
          startupProbe:
            httpGet: {host: 127.0.0.1, port: {{ $node.healthPort }}, path: /readyz}
            periodSeconds: 1
            # While the API server is down it serves its stored pods, and a restart would only cut them off.
            failureThreshold: 86400
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $node.healthPort }}, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $node.healthPort }}, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $node.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/tollkeep, readOnly: true}
            - {name: root, mountPath: /etc/tollkeep-root, readOnly: true}
            - {name: state, mountPath: /var/lib/tollkeep}
            - {name: run, mountPath: /run/tollkeep}
            {{- range $node.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
        - name: installer
          {{- /* SYS_ADMIN makes the gateway's sockets in the pods' fences. */}}
          {{- include "tollkeep.container" (list . 0 "SYS_ADMIN") | nindent 10 }}
          command: {{ toJson $installer }}
          args: ["--daemon-set={{ .Release.Namespace }}/tollkeep-node"]
          env: {{ include "tollkeep.logging" . }}
          startupProbe:
            exec: {command: {{ append $installer "--check" | toJson }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            exec: {command: {{ append $installer "--check" | toJson }}}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          volumeMounts:
            - {name: cni-bin, mountPath: {{ quote $node.cniBinDir }}}
            - {name: cni-conf, mountPath: {{ quote $node.cniConfDir }}}
            - {name: run, mountPath: /run/tollkeep, mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: tollkeep}}
        # Naming the keys makes the pod wait until the controller has made them.
        - name: root
          secret:
            secretName: tollkeep-root
            defaultMode: 256
            items: [{key: ca.pem, path: ca.pem}, {key: key.pem, path: key.pem}]
        - {name: state, hostPath: {path: {{ quote $node.stateDir }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/tollkeep, type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: {{ quote $node.cniBinDir }}, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: {{ quote $node.cniConfDir }}, type: DirectoryOrCreate}}
        {{- range $node.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
