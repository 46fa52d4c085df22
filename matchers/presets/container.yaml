version: 1
preset: container
description: Pull images from an OCI or Docker registry. No pushes, deletions or catalogue.
parameters:
  registry: {type: url, description: "The registry, without /v2."}
  images: {type: path, list: true, default: "**", description: "The images, as in library/alpine or acme/*."}
  token: {type: url, optional: true, description: "The realm in its 401, if it issues tokens. Bind the secret to both hosts."}
  downloads: {type: url, list: true, optional: true, description: Where it redirects to for layers. It gets no secret.}
allow:
  - id: pull
    url: "${registry}"
    methods: GET
    path:
      - /v2
      - /v2/
      - /v2/${images}/manifests/*
      - /v2/${images}/blobs/sha*
      - /v2/${images}/referrers/sha*
      - /v2/${images}/tags/list
    secret: true
  - id: token
    url: "${token}"
    methods: GET
    # No more is asked for than a pull needs.
    query:
      scope: {optional: {regex: "repository:[a-z0-9._/-]+:pull( repository:[a-z0-9._/-]+:pull)*"}}
      offline_token: {optional: false}
    secret: true
    capture: {hosts: "${registry.host}"}
  - {id: download, url: "${downloads}", methods: GET}
