version: 1
name: every-kind-of-rule
allow:
  - id: issues
    host: api.example.com
    methods: [GET]
    path: /issues/**
    query: {state: {optional: [open, closed]}}
    headers: {x-debug: {absent: true}}
    secret: api
    ranges: allow
  - {id: model, host: api.example.com, path: /messages, body: {$.model: small-*, $.tokens: {max: 100}}, limit: {rate: 60/m}}
  - {id: plain, host: "*.mirror.example.com", scheme: http, port: 8080, path: /v/*, query: {v: {regex: "[0-9]+"}}}
  - {id: push, host: git.example.com, git: {repo: acme/app, push: refs/heads/agent/**}, approval: required}
  - {id: query, host: graph.example.com, path: /graphql, graphql: {operation: query, field: repository, args: {$.owner: acme}}}
  - {id: tools, host: tools.example.com, path: /mcp, mcp: {tool: create_issue, args: {$.repo: acme/app}}}
  - {id: chain, host: rpc.example.com, path: /, jsonrpc: {method: eth_chainId}, websocket: allow}
  - {id: orders, host: grpc.example.com, grpc: {service: acme.v1.Orders, method: Get*}}
  - {id: reports, host: "**.amazonaws.com", aws: {service: s3, action: GetObject, bucket: reports, key: out/**}}
  - {id: database, host: db.example.com, port: 5432, tunnel: tcp}
  - {preset: npm, with: {registry: "https://packages.example.com"}}
  - {preset: ./preset.yaml, with: {space: docs}}
deny:
  - {id: private, host: api.example.com, path: /issues/13/**}
