//! A tenant's rule could get a secret into its sandbox: an echo fetched in ranges, an upload to its own account, or a
//! new credential. Each needs the consent of the operator, who owns the secret.

use tollkeep_matchers::{Denial, Permit, Request, SecretMisuse};

use crate::{config::Privilege, policy::Policy};

pub(super) fn check(policy: &Policy, request: &Request<'_>, permit: &Permit) -> Result<(), Denial> {
    // Without its secret the host would not be a brokered one, and would take anybody's credentials.
    if let Some(secret) = policy.withdrawn.iter().find(|&name| permit.secrets().any(|named| named == name)) {
        return Err(Denial::SecretNotGranted { secret: secret.clone(), misuse: SecretMisuse::Withdrawn });
    }
    let Some(view) = &policy.settings.tenant else { return Ok(()) };
    let need = |privilege: Privilege, secrets: &mut dyn Iterator<Item = &str>| {
        for secret in secrets {
            if view.secrets.get(secret).is_some_and(|privileges| !privileges.contains(&privilege)) {
                let misuse = SecretMisuse::NoConsent(privilege.as_str());
                return Err(Denial::SecretNotGranted { secret: secret.into(), misuse });
            }
        }
        Ok(())
    };
    if permit.allows_ranges() {
        need(Privilege::Ranges, &mut permit.secrets())?;
    }
    if permit.secrets().next().is_some() && permit.returns_credentials(request) {
        need(Privilege::NewCredentials, &mut permit.secrets())?;
    }
    if permit.allows_foreign_credentials() {
        need(Privilege::ForeignCredentials, &mut policy.bindings.granted_for(&permit.endpoint().host))?;
    }
    Ok(())
}

/// A refusal of credentials is a finding, unless it is the operator's own doing.
pub(super) fn finding(denial: &Denial) -> Option<Denial> {
    let is_withdrawn = matches!(denial, Denial::SecretNotGranted { misuse: SecretMisuse::Withdrawn, .. });
    (!is_withdrawn).then(|| denial.clone())
}
