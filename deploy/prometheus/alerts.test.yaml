# promtool test rules alerts.test.yaml
# Each alert must fire for the instance `bad`, and for no other.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tollkeep",instance="bad"}', values: 1 0x20}
      - {series: 'up{job="tollkeep",instance="good"}', values: 1x10 0 1x10}
    alert_rule_test:
      - alertname: TollkeepDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: tollkeep}
            exp_annotations:
              summary: "bad does not answer. If it is down, its sandboxes have no way out."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_ready{instance="bad"}', values: 0x20}
      - {series: 'tollkeep_ready{instance="good"}', values: 1x12 0x8}
    alert_rule_test:
      - alertname: TollkeepNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad is not ready. Its /readyz says why."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_reload_refused{instance="bad"}', values: 1x20}
      - {series: 'tollkeep_reload_refused{instance="good"}', values: 1x10 0x10}
    alert_rule_test:
      - alertname: TollkeepReloadRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad refused a configuration and keeps an older one. Its log has the error."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_descriptors_used{instance="bad"}', values: 75x20}
      - {series: 'tollkeep_descriptors_limit{instance="bad"}', values: 100x20}
      - {series: 'tollkeep_descriptors_used{instance="good"}', values: 65x20}
      - {series: 'tollkeep_descriptors_limit{instance="good"}', values: 100x20}
    alert_rule_test:
      - alertname: TollkeepDescriptorsLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad is short of file descriptors. Raise its limit on open files."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_ca_expiry_timestamp_seconds{instance="bad"}', values: 1200000x20}
      - {series: 'tollkeep_ca_expiry_timestamp_seconds{instance="good"}', values: 1300000x20}
    alert_rule_test:
      - alertname: TollkeepCaExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "The CA of bad ends within 14 days, or has ended. No inspected TLS connection opens after that. Replace it."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_audit_failing{instance="bad"}', values: 0x10 1x10}
      - {series: 'tollkeep_audit_failing{instance="good"}', values: 0x14 1 0x5}
    alert_rule_test:
      - alertname: TollkeepAuditFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "bad cannot write its audit log, so it denies requests or loses records. Check its disk."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_audit_lost_events_total{instance="bad"}', values: 0x10 7x10}
      - {series: 'tollkeep_audit_lost_events_total{instance="good"}', values: 0x20}
    alert_rule_test:
      - alertname: TollkeepAuditEventsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "The audit log of bad has a gap. Its audit_gap finding has the count."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_audit_sink_failing{instance="bad",sink="siem"}', values: 1x20}
      - {series: 'tollkeep_audit_sink_failing{instance="good",sink="siem"}', values: 0x10 1x10}
    alert_rule_test:
      - alertname: TollkeepSinkFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, sink: siem}
            exp_annotations:
              summary: "bad cannot deliver to siem. Records wait in its log until retention removes them."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_audit_sink_lag_records{instance="bad",sink="siem"}', values: 200000x20}
      - {series: 'tollkeep_audit_sink_lag_records{instance="good",sink="siem"}', values: 5000x20}
    alert_rule_test:
      - alertname: TollkeepSinkBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, sink: siem}
            exp_annotations:
              summary: "siem is far behind the log of bad."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_audit_sink_records_total{instance="bad",sink="siem",outcome="missed"}', values: 0x10 9x10}
      - {series: 'tollkeep_audit_sink_records_total{instance="good",sink="siem",outcome="delivered"}', values: 0+9x20}
      - {series: 'tollkeep_audit_sink_records_total{instance="new",sink="siem",outcome="missed"}', values: _x10 9x10}
      - {series: 'process_start_time_seconds{instance="new"}', values: _x10 590x10}
      - {series: 'tollkeep_audit_sink_records_total{instance="old",sink="siem",outcome="missed"}', values: 9x20}
      - {series: 'process_start_time_seconds{instance="old"}', values: -3600x20}
    alert_rule_test:
      - alertname: TollkeepSinkRecordsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, sink: siem}
            exp_annotations:
              summary: "Some records of bad will never reach siem."
          - exp_labels: {severity: critical, instance: new, sink: siem}
            exp_annotations:
              summary: "Some records of new will never reach siem."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_changes_total{instance="bad",change="secret_fetch",outcome="failed"}', values: 0x10 1x10}
      - {series: 'tollkeep_changes_total{instance="good",change="secret_fetch",outcome="done"}', values: 0+1x20}
    alert_rule_test:
      - alertname: TollkeepSecretUnavailable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, change: secret_fetch, outcome: failed}
            exp_annotations:
              summary: "bad cannot fetch a secret. `tollkeep doctor --config` says which."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_decisions_total{instance="bad",kind="http",outcome="failed"}', values: 0+30x20}
      - {series: 'tollkeep_decisions_total{instance="bad",kind="http",outcome="allowed"}', values: 0+60x20}
      - {series: 'tollkeep_decisions_total{instance="bad",kind="http",outcome="denied"}', values: 0+900x20}
      - {series: 'tollkeep_decisions_total{instance="good",kind="http",outcome="failed"}', values: 0+30x20}
      - {series: 'tollkeep_decisions_total{instance="good",kind="http",outcome="allowed"}', values: 0+600x20}
      - {series: 'tollkeep_decisions_total{instance="idle",kind="http",outcome="failed"}', values: 0+1x20}
    alert_rule_test:
      - alertname: TollkeepRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, kind: http}
            exp_annotations:
              summary: "Over a fifth of the requests that bad allows then fail. Check its DNS and its way out."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_denials_total{instance="bad",code="quota_reached"}', values: 0+5x20}
      - {series: 'tollkeep_denials_total{instance="good",code="quota_reached"}', values: 0x10 50x10}
    alert_rule_test:
      - alertname: TollkeepQuotaReached
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, code: quota_reached}
            exp_annotations:
              summary: "A sandbox of bad keeps running into a quota. The audit log names it."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_approvals_pending{instance="bad"}', values: 2x20}
      - {series: 'tollkeep_approvals_pending{instance="good"}', values: 2x10 0 2x9}
    alert_rule_test:
      - alertname: TollkeepApprovalsWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: "Requests keep waiting for a person at bad. See `tollkeep approvals`."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_findings_total{instance="bad",kind="secret_echoed"}', values: 0x10 1x10}
      - {series: 'tollkeep_findings_total{instance="good",kind="denial_burst"}', values: 0+1x20}
    alert_rule_test:
      - alertname: TollkeepFinding
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, kind: secret_echoed}
            exp_annotations:
              summary: "bad raised the finding secret_echoed. The audit log names the sandbox."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_denials_total{instance="bad",code="upstream_untrusted"}', values: 0x10 1x10}
      - {series: 'tollkeep_denials_total{instance="good",code="no_rule"}', values: 0+1x20}
    alert_rule_test:
      - alertname: TollkeepUpstreamUntrusted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, code: upstream_untrusted}
            exp_annotations:
              summary: "An upstream's certificate did not verify at bad. It has expired, or something intercepts TLS."
  - interval: 1m
    input_series:
      - {series: 'tollkeep_changes_total{instance="bad",change="admin_refused",outcome="failed"}', values: 0+2x20}
      - {series: 'tollkeep_changes_total{instance="good",change="admin_refused",outcome="failed"}', values: 0x10 1x10}
    alert_rule_test:
      - alertname: TollkeepAdminCallsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, change: admin_refused, outcome: failed}
            exp_annotations:
              summary: "bad keeps refusing calls of its admin API. The audit log has their address."
