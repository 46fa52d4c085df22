//! The AWS operations that are known to return credentials. docs/aws.md lists the same ones.

use crate::{
    Request,
    grant::Effect,
    path::{PathPattern, Reading},
};

/// In services whose requests name their action.
const NAMED: &[(&str, &[&str])] = &[
    ("codepipeline", &["GetJobDetails", "GetThirdPartyJobDetails", "PollForJobs"]),
    ("cognito-identity", &["GetCredentialsForIdentity", "GetOpenIdToken", "GetOpenIdTokenForDeveloperIdentity"]),
    ("ecr", &["GetAuthorizationToken"]),
    ("ecr-public", &["GetAuthorizationToken"]),
    ("gamelift", &["CreateBuild", "GetComputeAccess", "RequestUploadCredentials"]),
    ("iam", &["CreateAccessKey", "CreateVirtualMFADevice"]),
    ("iam", &["CreateServiceSpecificCredential", "ResetServiceSpecificCredential"]),
    ("lightsail", &["CreateBucketAccessKey"]),
    ("redshift", &["GetClusterCredentials", "GetClusterCredentialsWithIAM"]),
    ("redshift-serverless", &["GetCredentials"]),
    ("s3", &["CreateSession"]),
    ("secretsmanager", &["GetSecretValue", "BatchGetSecretValue"]),
    ("ssm", &["GetAccessToken"]),
    ("sts", &["AssumeRole", "AssumeRoleWithSAML", "AssumeRoleWithWebIdentity", "AssumeRoot", "GetScopedCredentials"]),
    ("sts", &["GetSessionToken", "GetFederationToken", "GetDelegatedAccessToken", "GetWebIdentityToken"]),
];

/// In REST services, with their paths. Where there is none, the path is the operation's name.
const BY_PATH: &[(&str, &str, Option<&str>)] = &[
    ("awsssoportal", "GetRoleCredentials", Some("/federation/credentials")),
    ("codeartifact", "GetAuthorizationToken", Some("/v1/authorization-token")),
    ("datazone", "GetConnection", Some("/v2/domains/*/connections/*")),
    ("datazone", "GetEnvironmentCredentials", Some("/v2/domains/*/environments/*/credentials")),
    ("deadline", "AssumeFleetRoleForRead", Some("/*/farms/*/fleets/*/read-roles")),
    ("deadline", "AssumeFleetRoleForWorker", Some("/*/farms/*/fleets/*/workers/*/fleet-roles")),
    ("deadline", "AssumeQueueRoleForRead", Some("/*/farms/*/queues/*/read-roles")),
    ("deadline", "AssumeQueueRoleForUser", Some("/*/farms/*/queues/*/user-roles")),
    ("deadline", "AssumeQueueRoleForWorker", Some("/*/farms/*/fleets/*/workers/*/queue-roles")),
    ("eks-auth", "AssumeRoleForPodIdentity", Some("/clusters/*/assume-role-for-pod-identity")),
    ("lakeformation", "AssumeDecoratedRoleWithSAML", None),
    ("lakeformation", "GetTemporaryDataLocationCredentials", None),
    ("lakeformation", "GetTemporaryGlueFunctionCredentials", None),
    ("lakeformation", "GetTemporaryGluePartitionCredentials", None),
    ("lakeformation", "GetTemporaryGlueTableCredentials", None),
    ("signin", "CreateOAuth2Token", Some("/v1/token")),
    ("sso-oauth", "CreateToken", Some("/token")),
];

pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    let named = NAMED.iter().flat_map(|&(service, actions)| actions.iter().map(move |&action| (service, action)));
    named.chain(BY_PATH.iter().map(|&(service, action, _)| (service, action)))
}

pub(super) fn lists(service: &str, action: &str) -> bool {
    all().any(|(own, listed)| own == service && listed.eq_ignore_ascii_case(action))
}

/// Whether a request that names no action could be one of these in disguise.
pub(crate) fn must_name_actions(service: &str) -> bool {
    NAMED.iter().any(|(own, _)| *own == service)
}

/// The path is read as a deny rule would read it.
pub(super) fn at_path(service: &str, request: &Request<'_>) -> Option<&'static str> {
    let is_at = |path: &str| {
        let readings = Reading::loose(request.path().as_bytes());
        PathPattern::parse(path, Effect::Deny).is_ok_and(|pattern| readings.iter().any(|it| pattern.matches(it)))
    };
    let found = BY_PATH.iter().find(|&&(own, action, path)| own == service && is_at(path.unwrap_or(action)));
    // UpdateConnection and DeleteConnection have the same path, and a rule for reading must not allow them.
    let is_write = matches!(request.method().as_str(), "PATCH" | "DELETE");
    found.map(|&(_, action, _)| action).filter(|&action| !(is_write && action == "GetConnection"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_operation_is_documented() {
        let page = include_str!("../../../../docs/aws.md");
        for (service, action) in super::all() {
            let is_row = |line: &str| line.contains(&format!("`{service}`")) && line.contains(&format!("`{action}`"));
            assert!(page.lines().any(is_row), "{service}:{action}");
        }
    }
}
