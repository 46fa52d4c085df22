title: Upstream Sent a Secret Back to a Sandbox
id: 13a0f2c0-4e65-5736-8522-44bef8212bec
status: experimental
description: The secret was masked, but code that has found an echo may look for one that changes it. Consider rotating it.
tags: [attack.credential-access, attack.t1552]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: secret_echoed
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title, unmapped.secrets]
falsepositives:
  - An API that quotes the request in its errors
level: high
