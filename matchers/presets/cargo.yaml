version: 1
preset: cargo
description: Download crates from a sparse registry. No publishing, yanking or changes of owner.
parameters:
  index: {type: url, list: true, description: "The index, without `sparse+`."}
  downloads: {type: url, list: true, optional: true, description: "The `dl` of its config.json up to any marker, if not under the index. It gets no secret."}
  private_downloads: {type: url, list: true, optional: true, description: "The same, for a place that needs the secret."}
allow:
  - {id: index, url: "${index}", methods: GET, secret: true}
  - {id: download, url: "${downloads}", methods: GET}
  - {id: private-download, url: "${private_downloads}", methods: GET, secret: true}
