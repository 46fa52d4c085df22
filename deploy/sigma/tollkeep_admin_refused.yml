title: Call of the Admin API Refused
id: cda9af31-d4c3-566e-8738-17113e464a7a
status: experimental
description: Somebody called a gateway's admin API without a valid token, or beyond their rights.
tags: [attack.credential-access, attack.t1110]
logsource:
  product: tollkeep
  service: audit
detection:
  selection:
    class_uid: 3004
    unmapped.change: admin_refused
  condition: selection
fields: [unmapped.by, message]
falsepositives:
  - A controller whose token was rotated
level: medium
