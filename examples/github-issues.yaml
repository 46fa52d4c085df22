# Read one repository's issues and comment on them, with a token that the command never sees.
#
#   tollkeep run --grant examples/github-issues.yaml -- gh api repos/acme/app/issues
version: 1
name: triage-issues
ttl: 2h

secrets:
  github:
    from: env:GH_TOKEN
    hosts: [api.github.com]

allow:
  - id: read-issues
    host: api.github.com
    methods: [GET]
    path: /repos/acme/app/issues/**
    query:
      per_page: {optional: {min: 1, max: 100}}
    secret: github

  - id: comment
    host: api.github.com
    methods: [POST]
    path: /repos/acme/app/issues/*/comments
    secret: github

deny:
  - id: no-event-history
    host: api.github.com
    path: /repos/acme/app/issues/**/events/**
