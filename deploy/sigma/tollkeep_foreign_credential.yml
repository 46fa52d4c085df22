title: Sandbox Sent a Credential of Its Own to a Brokered Host
id: 92c470d0-c362-5ec1-a234-fef24d1c1ad1
status: experimental
description: This is how data is uploaded into somebody else's account on a host that is allowed.
tags: [attack.exfiltration, attack.t1567]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: foreign_credential
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title]
falsepositives:
  - A tool that has a login of its own, or a stale token in the sandbox's image
level: high
