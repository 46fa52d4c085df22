# A long-running gateway with one sandbox. A proxy fences nothing by itself: give the sandbox no other route.
#
#   tollkeep serve --config examples/gateway.yaml
version: 1

secrets:
  anthropic:
    from: env:ANTHROPIC_API_KEY
    hosts: [api.anthropic.com]
    slots: ["header:x-api-key"]

sandboxes:
  agent:
    grant: model-api.yaml
    attach: {proxy: "127.0.0.1:3128"}

limits:
  connections: 512
