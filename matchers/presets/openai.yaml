version: 1
preset: openai
description: Call OpenAI's Responses, Chat Completions and Embeddings APIs, with tools that the client runs. The provider is not made to fetch anything, or to store files.
parameters:
  api: {type: url, default: "https://api.openai.com/v1", description: The base URL.}
  web_search: {type: boolean, default: false, description: Allow live web search. Search in the provider's cache is always allowed.}
  mcp: {type: boolean, default: false, description: Allow remote MCP servers and connectors.}
  urls: {type: boolean, default: false, description: "Allow images, audio and files that are given by URL."}
  uploads: {type: boolean, default: false, description: Allow file uploads.}
  tools: {type: pattern, list: true, optional: true, description: "More tool types, such as code_interpreter."}
allow:
  - id: responses
    url: "${api}"
    methods: POST
    path: &responses [/responses, /responses/compact, /responses/input_tokens]
    body:
      $.tools[*].type:
        if_found:
          - &types
            - [function, custom, namespace, apply_patch, local_shell, computer, computer_use_preview]
            - [clock, wait, tool_search, image_generation]
            - {when: web_search, then: web_search_*}
            - {when: mcp, then: mcp}
            - "${tools}"
          - web_search
      # Namespaces and input items hold tools too.
      $.tools[*].tools[*].type: &inner {if_found: [*types, {when: web_search, then: web_search}]}
      $.input[*].tools[*].type: *inner
      $.input[*].tools[*].tools[*].type: *inner
      $.input[*].tools.add[*]: &none {if_found: {absent: true}}
      $.input[*].tools.replace[*]: *none
      # A part of a message or of a tool's output. A search at any depth would also meet the names in tools' schemas.
      $.input[*].*[*].image_url: &inline {unless: urls, then: {if_found: "data:*"}}
      $.input[*].*[*].audio_url: *inline
      $.input[*].*[*].file_url: *inline
      $.input[*].output.image_url: *inline
      $.tools[*].input_image_mask.image_url: *inline
      $.prompt..image_url: *inline
      $.prompt..file_url: *inline
    secret: true
  - {id: response, url: "${api}", methods: GET, path: /responses/resp_*, secret: true}
  - {id: cancel, url: "${api}", methods: POST, path: /responses/resp_*/cancel, secret: true}
  - id: chat
    url: "${api}"
    methods: POST
    path: /chat/completions
    body:
      $.tools[*].type: {if_found: [function, custom, "${tools}"]}
      $.messages[*].content[?@.type == 'image_url'].image_url.url: {unless: urls, then: {optional: "data:*"}}
    secret: true
  - {id: embeddings, url: "${api}", methods: POST, path: /embeddings, secret: true}
  - {id: models, url: "${api}", methods: GET, path: [/models, /models/*], secret: true}
  - id: upload
    when: uploads
    url: "${api}"
    methods: POST
    path: [/files, /uploads, /uploads/*/parts, /uploads/*/complete, /uploads/*/cancel]
    secret: true
deny:
  - {id: no-mcp, unless: mcp, url: "${api}", path: *responses, body: {"$.tools[*].type": {if_found: mcp}}}
  - id: no-live-search
    unless: web_search
    url: "${api}"
    path: *responses
    body:
      $.tools[*].type: {if_found: web_search}
      # Left out, it means true.
      $.tools[?@.type == 'web_search'].external_web_access: {optional: true}
  - {id: no-search-options, unless: web_search, url: "${api}", path: /chat/completions, body: {$.web_search_options: {if_found: "*"}}}
  - {id: no-search-model, unless: web_search, url: "${api}", path: [*responses, /chat/completions], body: {$.model: "*search*"}}
