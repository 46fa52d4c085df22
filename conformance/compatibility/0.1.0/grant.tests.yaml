version: 1
grant: grant.yaml
tests:
  - name: reads an issue with the token
    request: GET https://api.example.com/issues/7?state=open
    headers: {accept: [application/json, text/plain]}
    expect: allowed
    rule: issues
    secret: api
    approval: none
  - {request: GET api.example.com/issues/7?state=all, expect: denied, code: no_rule}
  - {request: GET api.example.com/issues/7, headers: {x-debug: "1"}, expect: denied, code: no_rule}
  - {request: GET api.example.com/issues/13, expect: denied, code: denied_by_rule, rule: private}
  - {request: POST api.example.com/messages, body: {model: small-1, tokens: 100}, expect: allowed, secret: []}
  - {request: POST api.example.com/messages, body: {model: small-1, tokens: 101}, expect: denied}
  - {request: "GET http://eu.mirror.example.com:8080/v/a?v=1", expect: allowed, rule: plain}
  - {request: "GET http://eu.mirror.example.com:8080/v/a?v=x", expect: denied}
  - {request: POST git.example.com/acme/app.git/git-receive-pack, push: refs/heads/agent/fix, expect: allowed, approval: required}
  - {request: POST git.example.com/acme/app.git/git-receive-pack, push: refs/heads/main, expect: denied}
  - {request: POST graph.example.com/graphql, body: {query: '{repository(owner: "acme") {id}}'}, expect: allowed, rule: query}
  - {request: POST graph.example.com/graphql, body: {query: '{repository(owner: "else") {id}}'}, expect: denied}
  - request: POST tools.example.com/mcp
    body: {jsonrpc: "2.0", id: 1, method: tools/call, params: {name: create_issue, arguments: {repo: acme/app}}}
    expect: allowed
  - {request: POST tools.example.com/mcp, body: {jsonrpc: "2.0", id: 1, method: tools/call, params: {name: other}}, expect: denied}
  - {request: POST rpc.example.com/, body: {jsonrpc: "2.0", id: 1, method: eth_chainId}, expect: allowed, rule: chain}
  - {request: POST rpc.example.com/, body: {jsonrpc: "2.0", id: 1, method: eth_sign}, expect: denied}
  - {request: POST grpc.example.com/acme.v1.Orders/GetOne, headers: {content-type: application/grpc}, expect: allowed}
  - {request: POST grpc.example.com/acme.v1.Orders/Cancel, headers: {content-type: application/grpc}, expect: denied}
  - {request: GET reports.s3.eu-west-1.amazonaws.com/out/a, expect: allowed, rule: reports}
  - {request: GET reports.s3.eu-west-1.amazonaws.com/in/a, expect: denied}
  - {request: "CONNECT db.example.com:5432", expect: allowed, rule: database}
  - {request: GET packages.example.com/left-pad, expect: allowed}
  - {request: GET wiki.example.com/spaces/docs/start, expect: allowed}
  - {request: PUT wiki.example.com/spaces/docs/start, expect: denied}
