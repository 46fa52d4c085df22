version: 1
preset: pip
description: Download Python packages with pip, uv or Poetry. No uploads.
parameters:
  index: {type: url, list: true, description: "The index, as given to --index-url."}
  downloads: {type: url, list: true, optional: true, description: "Where the files are, if not under the index. It gets no secret."}
  private_downloads: {type: url, list: true, optional: true, description: "The same, for a place that needs the secret."}
allow:
  - {id: index, url: "${index}", methods: GET, secret: true}
  - {id: download, url: "${downloads}", methods: GET}
  - {id: private-download, url: "${private_downloads}", methods: GET, secret: true}
