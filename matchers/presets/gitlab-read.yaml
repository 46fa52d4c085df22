version: 1
preset: gitlab-read
description: Clone one GitLab project, and read its code, issues, merge requests and pipelines.
parameters:
  project: {type: project, description: "The project, as in acme/app or acme/group/app."}
  project_id: {type: integer, optional: true, description: "Its number, for clients that call it by that."}
  site: {type: url, default: "https://gitlab.com", description: The GitLab instance.}
  sections:
    type: name
    list: true
    default: [issues, jobs, labels, merge_requests, milestones, releases, repository, wikis]
    description: The parts of its API to read, beside the project itself and its pipelines.
allow:
  - {id: git, url: "${site}", git: {repo: "${site.path}/${project}", fetch: true}, secret: true}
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
