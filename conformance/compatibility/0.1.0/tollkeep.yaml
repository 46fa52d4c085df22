version: 1
ceiling: ceiling.yaml
secrets:
  api:
    from: file:test-only.token
    env: API_TOKEN
    hosts: [api.example.com]
    slots: ["header:authorization", "query:key"]
    tenants: [team-a]
  # No rule names these two, so they are never fetched.
  minted:
    oauth2:
      token_url: https://login.example.com/token
      client_id: test-only
      client_secret: file:test-only.token
      scopes: [read]
    hosts: [reports.example.com]
    inject: {header: authorization, value: "Bearer {secret}"}
  helper: {from: "exec:cat test-only.token", env: HELPER_TOKEN, hosts: [helper.example.com], placeholder: test-only-placeholder}
network:
  private:
    "*.corp.example": {ranges: [10.0.0.0/8], tenants: [team-a]}
  hosts: {db.corp.example: 10.0.0.7}
  search_domains: [corp.example]
  synthetic_range: 198.18.0.0/16
  credential_headers: [x-session]
tenants:
  team-a:
    # Of "test-only-tenant-token".
    token_sha256: 93cb05c03062fcd0cbe3454323b31cf384afee44da7147cf6e0484cab246b762
    max_sandboxes: 10
    attach: {proxy: "127.0.0.1:3128"}
sandboxes:
  fixed: {grant: grant.yaml, attach: {transparent: "127.0.0.1:15001"}}
audit:
  rotate_at: 16KiB
  keep_files: 100
  checkpoint_every: 10s
  durable: true
  when_unwritable: deny
  sinks:
    store: {type: splunk, url: "https://logs.example.com", token: "file:test-only.token", flush_within: 1s}
approvals: {timeout: 5m, proposal_timeout: 1h, pending: 8, proposals: 2}
monitoring: {listen: "127.0.0.1:9090"}
limits: {idle: 2m, drain: 5s, body_bytes: 1048576, connections: 100}
