//! `aws-sm:ID[#KEY]`: the current version of a secret in AWS Secrets Manager.

use std::time::Duration;

use aws_config::Region;
use aws_sdk_secretsmanager::{Client, config::Builder};
use zeroize::Zeroizing;

use super::failure::{self, refused};
use crate::{Context, FetchError, location::Material};

/// Each read is billed. An upstream's 401 brings the next one forward.
const FRESH_FOR: Duration = Duration::from_mins(1);

pub(crate) async fn read(id: &str, key: Option<&str>, context: &Context) -> Result<Material, FetchError> {
    let shared = super::sdk::config(context).await?;
    let region = region_of(id).or(shared.region().cloned());
    let region = region.ok_or_else(|| refused("no AWS region is known; set AWS_REGION, or give the secret's ARN"))?;
    let client = Client::from_conf(Builder::from(&shared).region(region).build());
    let found = client.get_secret_value().secret_id(id).send().await;
    let found = found.map_err(|error| failure::of_call("Secrets Manager", &error, cause_of))?;
    let whole = found.secret_string.map(String::into_bytes).or(found.secret_binary.map(|blob| blob.into_inner()));
    // A secret that has no value is "not found", so this reply is not Secrets Manager's word on it.
    let whole = whole.ok_or_else(|| FetchError::Down("Secrets Manager's address gave a reply with no value".into()))?;
    let mut bytes = Zeroizing::new(whole);
    if let Some(key) = key {
        let document = serde_json::from_slice::<serde_json::Value>(&bytes).ok();
        let Some(serde_json::Value::String(text)) = document.and_then(|mut all| Some(all.get_mut(key)?.take())) else {
            return Err(refused("its value in Secrets Manager is not JSON with a string under that key"));
        };
        bytes = text.into_bytes().into();
    }
    Ok(Material::new(bytes, Some(FRESH_FOR)))
}

fn cause_of(code: &str) -> Option<&'static str> {
    Some(match code {
        "ResourceNotFoundException" => "Secrets Manager has no such secret in that region, or no current value for it",
        "AccessDeniedException" => "Secrets Manager denies secretsmanager:GetSecretValue on it",
        "DecryptionFailure" => "Secrets Manager cannot decrypt it with its KMS key",
        "InvalidParameterException" | "ValidationException" => "Secrets Manager does not take that as a name or an ARN",
        "InvalidRequestException" => "Secrets Manager will not give it out, as when it is marked for deletion",
        _ => return None,
    })
}

/// An ARN is `arn:PARTITION:secretsmanager:REGION:...`.
fn region_of(id: &str) -> Option<Region> {
    id.strip_prefix("arn:")?
        .split(':')
        .nth(2)
        .filter(|region| !region.is_empty())
        .map(|name| Region::new(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_in_the_sdks_model_has_a_cause() {
        for (code, words) in [
            ("DecryptionFailure", "KMS key"),
            ("InvalidParameterException", "a name or an ARN"),
            ("InvalidRequestException", "deletion"),
            ("ResourceNotFoundException", "no such secret"),
        ] {
            assert!(cause_of(code).is_some_and(|cause| cause.contains(words)), "{code}");
        }
    }
}
