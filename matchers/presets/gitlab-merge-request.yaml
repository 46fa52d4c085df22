version: 1
preset: gitlab-merge-request
description: All of gitlab-read, and also push to some branches, open merge requests from them, and comment on merge requests.
parameters:
  project: {type: project, description: "The project, as in acme/app or acme/group/app."}
  project_id: {type: integer, optional: true, description: "Its number, for clients that call it by that."}
  site: {type: url, default: "https://gitlab.com", description: The GitLab instance.}
  sections:
    type: name
    list: true
    default: [issues, jobs, labels, merge_requests, milestones, releases, repository, wikis]
    description: The parts of its API to read, beside the project itself and its pipelines.
  branches: {type: branch, list: true, description: "The branches to push to, as in agent/**."}
allow:
  - id: git
    url: "${site}"
    git: {repo: "${site.path}/${project}", fetch: true, push: "refs/heads/${branches}"}
    secret: true
  - id: read
    url: "${site}"
    methods: GET
    # Variables, triggers, hooks, tokens and exports are read with GET too, so the paths are listed.
    path:
      - /api/v4/projects/${project.encoded}
      - /api/v4/projects/${project.encoded}/${sections}/**
      - /api/v4/projects/${project.encoded}/pipelines
      - /api/v4/projects/${project.encoded}/pipelines/*
      - /api/v4/projects/${project.encoded}/pipelines/*/jobs
      - /api/v4/projects/${project_id}
      - /api/v4/projects/${project_id}/${sections}/**
      - /api/v4/projects/${project_id}/pipelines
      - /api/v4/projects/${project_id}/pipelines/*
      - /api/v4/projects/${project_id}/pipelines/*/jobs
    # With this, a comparison reads another project.
    query: {from_project_id: {absent: true}}
    body: {$.from_project_id: {absent: true}}
    secret: true
  - {id: user, url: "${site}", methods: GET, path: [/api/v4/user, /api/v4/version], secret: true}
  - id: open
    url: "${site}"
    methods: POST
    path: &open
      - /api/v4/projects/${project.encoded}/merge_requests
      - /api/v4/projects/${project_id}/merge_requests
    body:
      $.source_branch: {path: "${branches}"}
      $.target_project_id: [{absent: true}, "${project_id}"]
    secret: true
  - id: comment
    url: "${site}"
    methods: POST
    path: &comment
      - /api/v4/projects/${project.encoded}/merge_requests/*/notes
      - /api/v4/projects/${project.encoded}/merge_requests/*/discussions
      - /api/v4/projects/${project.encoded}/merge_requests/*/discussions/*/notes
      - /api/v4/projects/${project_id}/merge_requests/*/notes
      - /api/v4/projects/${project_id}/merge_requests/*/discussions
      - /api/v4/projects/${project_id}/merge_requests/*/discussions/*/notes
    secret: true
deny:
  # GitLab runs a line such as /merge or /approve as a command, after dropping every carriage return.
  - id: no-quick-action
    url: "${site}"
    methods: POST
    path: *comment
    body:
      $.body: &command {if_found: {regex: '(.*\n)?\s*/\r*\w+(\s.*)?'}}
  - {id: no-quick-action-to-open, url: "${site}", methods: POST, path: *open, body: {$.description: *command}}
