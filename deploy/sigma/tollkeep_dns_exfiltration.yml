title: Sandbox Looked Up Names That Look Like Data
id: 2b33036d-4549-503c-8b86-1337f6a54ff8
status: experimental
description: Names that are not granted are never passed on, so this is an attempt unless a wildcard grants them.
tags: [attack.exfiltration, attack.t1048.003]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types: dns_exfiltration
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title]
falsepositives:
  - A service that names its hosts by a hash
level: high
