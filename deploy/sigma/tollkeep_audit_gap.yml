title: Audit Records Lost
id: d41df828-86e3-5af6-bb39-933ed7b98f2c
status: experimental
description: The gateway could not write some records, so its log is incomplete here.
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: audit_gap
  condition: selection
fields: [finding_info.title]
falsepositives:
  - A full disk, where the operator chose to carry on
level: high
