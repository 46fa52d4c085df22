# Call a model and download packages, and nothing else. The secret is defined in gateway.yaml.
#
#   tollkeep run --config examples/gateway.yaml --grant examples/model-api.yaml -- python agent.py
version: 1
name: coding-agent

allow:
  - id: model
    host: api.anthropic.com
    methods: [POST]
    path: [/v1/messages, /v1/messages/count_tokens]
    secret: anthropic

  - id: packages
    host: [registry.example.com, "*.cdn.example.com"]
    methods: [GET]
