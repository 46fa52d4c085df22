title: Sandbox Sent a Placeholder Where Its Secret May Not Go
id: ca0c5a7d-a942-5158-934b-36e90f5647d9
status: experimental
description: Code in a sandbox tried to send what it takes for a secret to a host, a path or a header that the secret is not for.
tags: [attack.exfiltration, attack.t1567]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: misused_placeholder
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title, unmapped.secrets]
falsepositives:
  - A grant that lacks `secret` on a rule that needs it
level: high
