version: 1
name: company
allow:
  - {id: api, host: api.example.com, secret: api}
  - {id: spend, host: api.example.com, path: /spend, limit: {total: 1}}
  - {host: "**.example.com"}
deny:
  - {host: api.example.com, methods: [DELETE]}
