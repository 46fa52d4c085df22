title: Burst of Denials in a Sandbox
id: 8ec1415f-3a5f-581e-b4c9-6cc86942bbe3
status: experimental
description: Many requests were refused within seconds, as happens when code searches for a way out.
tags: [attack.discovery, attack.t1046]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: denial_burst
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title]
falsepositives:
  - A package install under a grant that lacks its registry
level: medium
