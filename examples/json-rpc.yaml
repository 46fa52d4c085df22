# Read one account from an Ethereum node, by HTTP or WebSocket. Nothing can be signed or sent.
version: 1
name: read-one-account
allow:
  - id: chain
    host: rpc.example.com
    path: /
    jsonrpc: {method: [eth_chainId, eth_blockNumber]}
    websocket: allow
  - id: account
    host: rpc.example.com
    path: /
    jsonrpc:
      method: [eth_getBalance, eth_getTransactionCount]
      params: {"$[0]": "0x00000000000000000000000000000000000000ab"}
    websocket: allow
