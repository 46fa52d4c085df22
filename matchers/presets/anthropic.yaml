version: 1
preset: anthropic
description: Call Anthropic's Messages API, with tools that the client runs. The provider is not made to fetch or store anything.
parameters:
  api: {type: url, default: "https://api.anthropic.com", description: "The base URL, without /v1."}
  web_search: {type: boolean, default: false, description: "Allow the web search tool, which Claude Code's WebSearch uses."}
  web_fetch: {type: boolean, default: false, description: Allow the web fetch tool.}
  mcp: {type: boolean, default: false, description: Allow remote MCP servers.}
  urls: {type: boolean, default: false, description: Allow images and documents that are given by URL.}
  uploads: {type: boolean, default: false, description: Allow uploads to the Files API.}
  tools: {type: pattern, list: true, optional: true, description: "More tool types, such as code_execution_*."}
allow:
  - id: messages
    url: "${api}"
    methods: POST
    path: &messages [/v1/messages, /v1/messages/count_tokens]
    body:
      $.tools[*].type: &tool
        if_found:
          - [custom, advisor_*, bash_2*, browser_toolset_*, computer_*, memory_*, text_editor_2*, tool_search_tool_*, wait_*]
          - {when: web_search, then: web_search_*}
          - {when: web_fetch, then: web_fetch_*}
          - {when: mcp, then: mcp_toolset}
          - "${tools}"
      # A message can define a tool too.
      $.messages[*].content[*].tool.definition.type: *tool
      $.messages[*].content[*].tool_changes[*].tool.definition.type: *tool
      # These leave out a tool call's input, which is free-form and may well have a `source` of its own.
      $.messages[*].content[*].source.type: &source {unless: urls, then: {if_found: [base64, content, file, text]}}
      $.messages[*].content[*].source..source.type: *source
      $.messages[*].content[*].content..source.type: *source
      $.system..source.type: *source
    secret: true
  - {id: models, url: "${api}", methods: GET, path: [/v1/models, /v1/models/*], secret: true}
  - {id: hello, url: "${api}", methods: GET, path: /api/hello}
  - {id: upload, when: uploads, url: "${api}", methods: POST, path: /v1/files, secret: true}
deny:
  - {id: no-web-search, unless: web_search, url: "${api}", path: *messages, body: {"$.tools[*].type": {if_found: web_search_*}}}
  - {id: no-web-fetch, unless: web_fetch, url: "${api}", path: *messages, body: {"$.tools[*].type": {if_found: web_fetch_*}}}
  - {id: no-mcp, unless: mcp, url: "${api}", path: *messages, body: {"$.mcp_servers.*": {if_found: "*"}}}
