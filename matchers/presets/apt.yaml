version: 1
preset: apt
description: Download package lists, packages and sources with apt.
parameters:
  archive: {type: url, list: true, description: "The archive, as in sources.list."}
  flat: {type: boolean, default: false, description: "Allow all under the URL, for an archive without dists/ and pool/."}
  downloads: {type: url, list: true, optional: true, description: "Where the archive redirects to. It gets no secret."}
allow:
  - {id: archive, url: "${archive}", methods: GET, path: {unless: flat, then: [/dists/**, /pool/**]}, secret: true}
  - {id: download, url: "${downloads}", methods: GET}
