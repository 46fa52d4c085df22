title: Sandbox Tried What a Deny Rule Forbids
id: cbf420d7-636b-5ddf-a823-cac4de67aab9
status: experimental
description: The grant's author ruled this out in so many words.
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    category_uid: 4
    status_code: denied_by_rule
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, dst_endpoint.hostname, firewall_rule.name]
falsepositives:
  - A client that tries an optional feature
level: medium
