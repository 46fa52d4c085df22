title: Sandbox Reached for an Internal Address
id: 3ea42fe8-fbba-58bb-ac0b-4aa2dd48e1a9
status: experimental
description: It asked for a cloud's metadata service or a closed private address, or a name that it uses was rebound to one.
tags: [attack.credential-access, attack.t1552.005]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 2004
    finding_info.types:
      - metadata_address
      - dns_rebinding
      - private_address
  condition: selection
fields: [unmapped.tenant, unmapped.sandbox, unmapped.task, finding_info.title]
falsepositives:
  - A cloud SDK that looks for credentials, or a private host that `network.private` lacks
level: medium
