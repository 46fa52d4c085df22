# Clone one repository and push to branches under agent/, with a token that git never sees.
#
#   tollkeep run --grant examples/git-agent-branches.yaml -- git clone git@github.com:acme/app.git
version: 1
name: agent-branches
ttl: 2h

secrets:
  github:
    from: env:GH_TOKEN
    hosts: [github.com]

allow:
  - id: app
    host: github.com
    git:
      repo: acme/app
      fetch: true
      push: refs/heads/agent/**
      delete: refs/heads/agent/tmp-*
    secret: github
