# One MCP server: search, read its documents, and open issues in one repository. Its other tools are not even listed.
version: 1
name: mcp-tools
allow:
  - id: tools
    host: tools.example.com
    path: /mcp
    mcp:
      - tool: "search_*"
      - tool: create_issue
        args: {$.repo: acme/app}
      - resource: "file:///docs/*"
deny:
  - {id: no-secrets, host: tools.example.com, path: /mcp, mcp: {tool: search_secrets}}
