# Read one folder of a bucket, write to another, and ask one family of models. Nothing can be deleted or made public.
version: 1
name: aws-reports
allow:
  - id: reports
    host: "**.amazonaws.com"
    aws:
      - {service: s3, region: eu-west-1, action: [GetObject, ListBucket], bucket: reports, key: in/**}
      - {service: s3, region: eu-west-1, action: PutObject, bucket: reports, key: out/**}
    secret: aws
  - id: models
    host: bedrock-runtime.eu-west-1.amazonaws.com
    path: /model/eu.anthropic.*/*
    aws: {service: bedrock, action: [InvokeModel, InvokeModelWithResponseStream]}
    secret: aws
