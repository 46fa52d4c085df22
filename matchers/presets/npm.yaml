version: 1
preset: npm
description: Download packages with npm, pnpm or Yarn. No publishing, logins or tokens.
parameters:
  registry: {type: url, list: true, description: "The registry, as given to --registry."}
  downloads: {type: url, list: true, optional: true, description: "Where the tarballs are, if elsewhere. It gets no secret."}
  private_downloads: {type: url, list: true, optional: true, description: "The same, for a place that needs the secret."}
  audit: {type: boolean, default: false, description: "Allow `npm audit`, which posts the list of dependencies."}
allow:
  - id: packages
    url: "${registry}"
    methods: GET
    # A package's document, one version of it, and its tarballs, with and without a scope.
    path: [/*, /*/*, /@*%2F*, /@*%2F*/*, /@*/*/*, /*/-/*.tgz, /@*/*/-/*.tgz, /@*/*/-/@*/*.tgz, /@*%2F*/-/*.tgz]
    secret: true
  - {id: signatures, url: "${registry}", methods: GET, path: [/-/npm/v1/keys, /-/npm/v1/attestations/**], secret: true}
  - id: audit
    when: audit
    url: "${registry}"
    methods: POST
    path: [/-/npm/v1/security/advisories/bulk, /-/npm/v1/security/audits, /-/npm/v1/security/audits/quick]
    secret: true
  - {id: download, url: "${downloads}", methods: GET}
  - {id: private-download, url: "${private_downloads}", methods: GET, secret: true}
