# Prometheus alert rules. They expect the job to be called `tollkeep`.
groups:
  - name: tollkeep-health
    rules:
      - alert: TollkeepDown
        expr: up{job="tollkeep"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. If it is down, its sandboxes have no way out."
      - alert: TollkeepNotReady
        expr: tollkeep_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: TollkeepReloadRefused
        expr: tollkeep_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a configuration and keeps an older one. Its log has the error."
      - alert: TollkeepDescriptorsLow
        expr: tollkeep_descriptors_used / tollkeep_descriptors_limit > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of file descriptors. Raise its limit on open files."
      - alert: TollkeepCaExpiring
        expr: tollkeep_ca_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The CA of {{ $labels.instance }} ends within 14 days, or has ended. No inspected TLS connection opens after that. Replace it."
  - name: tollkeep-audit
    rules:
      - alert: TollkeepAuditFailing
        expr: tollkeep_audit_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, so it denies requests or loses records. Check its disk."
      - alert: TollkeepAuditEventsLost
        expr: increase(tollkeep_audit_lost_events_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The audit log of {{ $labels.instance }} has a gap. Its audit_gap finding has the count."
      - alert: TollkeepSinkFailing
        expr: tollkeep_audit_sink_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.sink }}. Records wait in its log until retention removes them."
      - alert: TollkeepSinkBehind
        expr: tollkeep_audit_sink_lag_records > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} is far behind the log of {{ $labels.instance }}."
      - alert: TollkeepSinkRecordsLost
        # A gateway finds most losses as it starts, before its first scrape, where `increase` cannot see them.
        expr: |
          sum without (outcome) (
            increase(tollkeep_audit_sink_records_total{outcome!="delivered"}[15m]) > 0
            or (
              tollkeep_audit_sink_records_total{outcome!="delivered"} > 0
              and ignoring (sink, outcome) time() - process_start_time_seconds < 900
            )
          )
        labels: {severity: critical}
        annotations:
          summary: "Some records of {{ $labels.instance }} will never reach {{ $labels.sink }}."
  - name: tollkeep-traffic
    rules:
      - alert: TollkeepSecretUnavailable
        expr: increase(tollkeep_changes_total{change="secret_fetch", outcome="failed"}[10m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch a secret. `tollkeep doctor --config` says which."
      - alert: TollkeepRequestsFailing
        expr: |
          sum without (outcome) (rate(tollkeep_decisions_total{kind="http", outcome="failed"}[5m]))
            > 0.2 * sum without (outcome) (rate(tollkeep_decisions_total{kind="http", outcome!="denied"}[5m]))
          and sum without (outcome) (rate(tollkeep_decisions_total{kind="http", outcome="failed"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the requests that {{ $labels.instance }} allows then fail. Check its DNS and its way out."
      - alert: TollkeepQuotaReached
        expr: rate(tollkeep_denials_total{code="quota_reached"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A sandbox of {{ $labels.instance }} keeps running into a quota. The audit log names it."
      - alert: TollkeepApprovalsWaiting
        expr: tollkeep_approvals_pending > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Requests keep waiting for a person at {{ $labels.instance }}. See `tollkeep approvals`."
  - name: tollkeep-security
    rules:
      - alert: TollkeepFinding
        expr: increase(tollkeep_findings_total{kind!~"private_address|denial_burst"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} raised the finding {{ $labels.kind }}. The audit log names the sandbox."
      - alert: TollkeepUpstreamUntrusted
        expr: increase(tollkeep_denials_total{code="upstream_untrusted"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An upstream's certificate did not verify at {{ $labels.instance }}. It has expired, or something intercepts TLS."
      - alert: TollkeepAdminCallsRefused
        expr: increase(tollkeep_changes_total{change="admin_refused"}[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls of its admin API. The audit log has their address."
