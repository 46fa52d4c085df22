version: 1
preset: wiki
description: Read one space of a wiki.
parameters:
  space: {type: name}
  edit: {type: boolean, default: false}
allow:
  - {id: read, host: wiki.example.com, methods: [GET], path: "/spaces/${space}/**"}
  - {id: edit, when: edit, host: wiki.example.com, methods: [PUT], path: "/spaces/${space}/**"}
