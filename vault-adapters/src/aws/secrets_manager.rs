//! `aws-sm:ID[#KEY]`: the current version of a secret in AWS Secrets Manager.

use std::time::Duration;

use aws_config::Region;
use aws_sdk_secretsmanager::{
    Client,
    config::Builder,
    error::{ProvideErrorMetadata, SdkError},
};
use zeroize::Zeroizing;

use crate::{Context, FetchError, location::Material};

/// Each read is billed. An upstream's 401 brings the next one forward.
const FRESH_FOR: Duration = Duration::from_mins(1);

pub(crate) async fn read(id: &str, key: Option<&str>, context: &Context) -> Result<Material, FetchError> {
    let refused = |cause: &str| FetchError::Refused(cause.into());
    let down = |cause: &str| FetchError::Down(cause.into());
    let shared = super::sdk::config(context).await?;
    let region = region_of(id).or(shared.region().cloned());
    let region = region.ok_or_else(|| refused("no AWS region is known; set AWS_REGION, or give the secret's ARN"))?;
    let client = Client::from_conf(Builder::from(&shared).region(region).build());
    let found = client.get_secret_value().secret_id(id).send().await.map_err(|error| match &error {
        SdkError::TimeoutError(_) => FetchError::TimedOut,
        SdkError::ServiceError(reply)
            if error.code() == Some("ThrottlingException") || reply.raw().status().as_u16() == 429 =>
        {
            down("Secrets Manager is throttling the gateway")
        }
        SdkError::ServiceError(reply) if reply.raw().status().is_server_error() => {
            down("Secrets Manager is out of order")
        }
        SdkError::ServiceError(_) => refused(match error.code().unwrap_or_default() {
            "ResourceNotFoundException" => "Secrets Manager has no such secret in that region",
            "AccessDeniedException" => "Secrets Manager denies secretsmanager:GetSecretValue on it",
            "DecryptionFailure" => "Secrets Manager cannot decrypt it with its KMS key",
            "InvalidRequestException" => "Secrets Manager will not give it out, as when it is marked for deletion",
            "UnrecognizedClientException" | "InvalidSignatureException" | "ExpiredTokenException" => {
                "Secrets Manager does not accept the gateway's AWS credentials"
            }
            _ => "Secrets Manager answered with an error",
        }),
        _ => down("Secrets Manager cannot be reached, or the gateway has no AWS credentials"),
    })?;
    let whole = found.secret_string.map(String::into_bytes).or(found.secret_binary.map(|blob| blob.into_inner()));
    let mut bytes = Zeroizing::new(whole.ok_or_else(|| refused("Secrets Manager holds no value for it"))?);
    if let Some(key) = key {
        let document = serde_json::from_slice::<serde_json::Value>(&bytes).ok();
        let Some(serde_json::Value::String(text)) = document.and_then(|mut all| Some(all.get_mut(key)?.take())) else {
            return Err(refused("its value in Secrets Manager is not JSON with a string under that key"));
        };
        bytes = text.into_bytes().into();
    }
    Ok(Material { bytes, fresh_for: Some(FRESH_FOR) })
}

/// An ARN is `arn:PARTITION:secretsmanager:REGION:...`.
fn region_of(id: &str) -> Option<Region> {
    id.strip_prefix("arn:")?
        .split(':')
        .nth(2)
        .filter(|region| !region.is_empty())
        .map(|name| Region::new(name.to_owned()))
}
