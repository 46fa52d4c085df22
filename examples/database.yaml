# Reach a database on a private network. A tunnel is pinned and audited, but not inspected.
#
#   tollkeep run --grant examples/database.yaml -- psql -h db.corp.example
version: 1
name: nightly-report

network:
  private:
    db.corp.example: [10.20.0.0/16]

allow:
  - {id: postgres, host: db.corp.example, port: 5432, tunnel: tcp}
