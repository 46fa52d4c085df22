version: 1
preset: github-pull-request
description: Read a GitHub repository, push to some of its branches, and open and comment on pull requests.
parameters:
  repo: {type: repository, list: true, description: "OWNER/NAME, in the letter case that GitHub shows."}
  branches: {type: branch, list: true, description: "What may be pushed and proposed, such as agent/**."}
  site: {type: url, default: "https://github.com", description: Where git fetches from.}
  api: {type: url, default: "https://api.github.com", description: "The REST API. On Enterprise Server, SITE/api/v3."}
  graphql:
    type: url
    default: https://api.github.com/graphql
    description: The GraphQL API. On Enterprise Server, SITE/api/graphql.
allow:
  - {id: git, url: "${site}", git: {repo: "${repo}", fetch: true, push: "refs/heads/${branches}"}, secret: true}

  - id: open
    url: "${graphql}"
    graphql:
      operation: mutation
      field: createPullRequest
      args:
        $.input.repositoryId: {github_repo: "${repo}"}
        $.input.headRefName: "${branches}"
        $.input.headRepositoryId: {absent: true}
      only: [clientMutationId, {pullRequest: "*"}]
    secret: true

  - id: comment
    url: "${graphql}"
    graphql:
      operation: mutation
      field: addComment
      args: {$.input.subjectId: {github_repo: "${repo}"}}
      only: [clientMutationId, {commentEdge: {node: "*"}}]
    secret: true

  - id: rest-open
    url: "${api}"
    methods: POST
    path: /repos/${repo}/pulls
    body: {$.head: "${branches}", $.head_repo: {absent: true}, $.issue: {absent: true}}
    secret: true

  - {id: rest-comment, url: "${api}", methods: POST, path: "/repos/${repo}/issues/*/comments", secret: true}

  # The rest is github-read.
  - id: rest
    url: "${api}"
    methods: GET
    path:
      - /repos/${repo}
      - /repos/${repo}/actions/jobs/**
      - /repos/${repo}/actions/runs/**
      - /repos/${repo}/actions/workflows/**
      - /repos/${repo}/branches/**
      - /repos/${repo}/check-runs/**
      - /repos/${repo}/check-suites/**
      - /repos/${repo}/commits/**
      - /repos/${repo}/contents/**
      - /repos/${repo}/git/**
      - /repos/${repo}/issues/**
      - /repos/${repo}/labels/**
      - /repos/${repo}/languages
      - /repos/${repo}/license
      - /repos/${repo}/milestones/**
      - /repos/${repo}/pulls/**
      - /repos/${repo}/readme/**
      - /repos/${repo}/releases/**
      - /repos/${repo}/tags
    secret: true

  # `only` lists what gh selects. Where a field leads to a person or to another repository, it ends at their names.
  - id: repository
    url: "${graphql}"
    graphql:
      operation: query
      field: repository
      args: {$.owner: "${repo.owner}", $.name: "${repo.name}"}
      without: tempCloneToken
      only:
        - "*"
        - owner: &person [id, databaseId, login, name]
          assignableUsers: &people [totalCount, {nodes: *person, pageInfo: "*"}]
          mentionableUsers: *people
          watchers: totalCount
          parent: &neighbour
            - [id, databaseId, name, nameWithOwner, description, sshUrl, viewerPermission, hasIssuesEnabled, hasWikiEnabled]
            - {owner: *person, defaultBranchRef: name}
          templateRepository: *neighbour
          defaultBranchRef: name
          codeOfConduct: "*"
          contactLinks: "*"
          fundingLinks: "*"
          issueTemplates: "*"
          pullRequestTemplates: "*"
          licenseInfo: "*"
          primaryLanguage: "*"
          latestRelease: "*"
          release: "*"
          releases: &list [totalCount, {nodes: "*", pageInfo: "*"}]
          labels: *list
          milestones: *list
          languages: {edges: [size, {node: name}]}
          repositoryTopics: {nodes: {topic: name}}
          pullRequest: &item
            - "*"
            - author: *person
              mergedBy: *person
              headRepositoryOwner: *person
              assignees: *people
              assignedActors: *people
              headRepository: [id, name, nameWithOwner]
              autoMergeRequest: ["*", {enabledBy: *person}]
              mergeCommit: oid
              potentialMergeCommit: oid
              milestone: "*"
              issueType: "*"
              subIssuesSummary: "*"
              labels: *list
              files: *list
              reactionGroups: &reactions [content, {users: totalCount}]
              comments: &remarks
                - totalCount
                - {pageInfo: "*", nodes: ["*", {author: *person, commit: oid, reactionGroups: *reactions}]}
              reviews: *remarks
              latestReviews: *remarks
              reviewThreads: [totalCount, {pageInfo: "*", nodes: ["*", {comments: *remarks}]}]
              reviewRequests: {nodes: {requestedReviewer: [*person, slug, {organization: login}]}}
              parent: &link [id, number, title, url, state, {repository: [id, name, nameWithOwner, {owner: *person}]}]
              subIssues: &links [totalCount, {nodes: *link, pageInfo: "*"}]
              blockedBy: *links
              blocking: *links
              closingIssuesReferences: *links
              closedByPullRequestsReferences: *links
              projectCards: [totalCount, {nodes: {project: name, column: name}}]
              projectItems:
                - totalCount
                - {pageInfo: "*", nodes: [id, {project: [id, title], fieldValueByName: [optionId, name]}]}
              commits:
                - totalCount
                - pageInfo: "*"
                  nodes:
                    commit:
                      - "*"
                      - authors: {nodes: [name, email, {user: *person}]}
                        statusCheckRollup:
                          - state
                          - contexts:
                              - "*"
                              - pageInfo: "*"
                                checkRunCountsByState: "*"
                                statusContextCountsByState: "*"
                                nodes: ["*", {checkSuite: {workflowRun: [event, {workflow: name}]}}]
          issue: *item
          issueOrPullRequest: *item
          pullRequests: &items [totalCount, {nodes: *item, pageInfo: "*"}]
          issues: *items
    secret: true

  # gh fetches checks, and further pages of comments, by id.
  - id: node
    url: "${graphql}"
    graphql:
      operation: query
      field: node
      args: {$.id: {github_repo: "${repo}"}}
      without: tempCloneToken
      only: *item
    secret: true

  # gh asks who it is, and which features the server has.
  - id: about
    url: "${graphql}"
    graphql:
      - {operation: query, field: viewer, only: [id, login]}
      - {operation: query, field: __type}
    secret: true
