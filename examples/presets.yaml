# A coding agent: one model API, one GitLab project, and Python packages.
# `tollkeep presets show NAME --with KEY=VALUE` prints the rules behind each line.
version: 1
name: coding-agent
ttl: 4h
allow:
  - {preset: anthropic, secret: anthropic}
  - {preset: gitlab-merge-request, with: {project: acme/app, branches: agent/**}, secret: gitlab}
  - preset: pip
    with: {index: "https://registry.example.com/simple", downloads: "https://files.example.com/packages"}
secrets:
  anthropic: {from: "env:ANTHROPIC_API_KEY", env: ANTHROPIC_API_KEY, hosts: [api.anthropic.com]}
  gitlab:
    from: env:GITLAB_TOKEN
    env: GITLAB_TOKEN
    hosts: [gitlab.com]
    slots: ["header:authorization", "header:private-token"]
