//! The source `k8s:NS/NAME#KEY`. It only gets the one Secret, so a Role can name that alone.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::sync::OnceCell;
use tollkeep_vault_adapters::{Ambient, FetchError, SecretKey, SecretsApi};

/// Lets this process read `k8s:` secrets. It looks for the cluster when the first one is needed.
pub fn enable_secret_source() {
    tollkeep_vault_adapters::install_secrets_api(Box::new(Secrets::default()));
}

#[derive(Default)]
struct Secrets(OnceCell<Client>);

impl SecretsApi for Secrets {
    fn note_ambient(&self, ambient: &mut Ambient) {
        crate::client::note_ambient(ambient);
    }

    fn read<'a>(&'a self, at: &'a SecretKey) -> futures_util::future::BoxFuture<'a, Result<Vec<u8>, FetchError>> {
        let refused = |why: &str| FetchError::Refused(why.into());
        Box::pin(async move {
            let client = self.0.get_or_try_init(crate::connect).await;
            let client = client.map_err(|_| refused("the gateway has no credentials for a cluster"))?;
            let secret = Api::<Secret>::namespaced(client.clone(), &at.namespace).get(&at.name).await;
            let secret = secret.map_err(|error| match error {
                kube::Error::Api(status) if status.code == 404 => refused("its Secret does not exist"),
                kube::Error::Api(status) if status.code == 403 => refused("the gateway may not get its Secret"),
                kube::Error::Api(status) => FetchError::Down(format!("the API server answered {}", status.code)),
                _ => FetchError::Unreachable,
            })?;
            let value = secret.data.unwrap_or_default().remove(&at.key);
            value.map(|value| value.0).ok_or_else(|| refused("its Secret has no such key"))
        })
    }
}
