# Follow a blockchain node over WebSocket, and read orders over gRPC. Neither rule can change anything.
#
#   tollkeep run --grant examples/streams.yaml -- python watcher.py
version: 1
name: watcher

allow:
  - id: node
    host: node.example.com
    path: /
    websocket: allow
    jsonrpc: {method: [eth_subscribe, eth_unsubscribe, "eth_get*"]}

  - id: orders
    host: rpc.example.com
    grpc: {service: acme.v1.Orders, method: ["Get*", "List*", Watch]}
