//! The real DNS lookup. It runs only for a request that has been allowed.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::OnceLock,
    time::Duration,
};

use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::runtime::TokioRuntimeProvider,
};
use tokio::time::timeout;
use tollkeep_matchers::HostName;

/// The longest that an answer is reused, whatever its TTL.
const MAX_TTL: Duration = Duration::from_mins(1);
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(2);
/// Once one family has answered, how long the other has. Some resolvers never answer AAAA.
const OTHER_FAMILY_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Resolver {
    servers: Vec<SocketAddr>,
    /// Built at the first lookup, as many runs never make one.
    client: OnceLock<TokioResolver>,
}

impl Resolver {
    /// With no `servers`, it uses the system's.
    pub(crate) fn new(servers: Vec<SocketAddr>) -> Self {
        Self { servers, client: OnceLock::new() }
    }

    pub(super) async fn lookup(&self, name: &HostName) -> Result<Vec<IpAddr>, &'static str> {
        let client = self.client().ok_or("/etc/resolv.conf gave no resolver; set network.resolvers")?;
        let name = absolute(name).ok_or("its name cannot be looked up")?;
        let ask = async |kind| match client.lookup(name.clone(), kind).await {
            Ok(found) => Ok(found.answers().iter().filter_map(|record| record.data.ip_addr()).collect::<Vec<_>>()),
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(_) => Err("the lookup of its name got no answer"),
        };
        let (mut v4, mut v6) = (pin!(ask(RecordType::A)), pin!(ask(RecordType::AAAA)));
        let (first, other) = tokio::select! {
            biased;
            first = &mut v4 => (first, v6),
            first = &mut v6 => (first, v4),
        };
        match first {
            Ok(mut addresses) if !addresses.is_empty() => {
                addresses.extend(timeout(OTHER_FAMILY_WAIT, other).await.into_iter().flatten().flatten());
                Ok(addresses)
            }
            Ok(_) => other.await,
            Err(cause) => other.await.ok().filter(|addresses| !addresses.is_empty()).ok_or(cause),
        }
    }

    pub(super) fn forget(&self, name: &HostName) {
        if let Some((client, name)) = self.client.get().zip(absolute(name)) {
            client.clear_lookup_cache(name.clone(), RecordType::A);
            client.clear_lookup_cache(name, RecordType::AAAA);
        }
    }

    /// A failure is not kept, since the process may only have been short of descriptors.
    fn client(&self) -> Option<&TokioResolver> {
        if let Some(client) = self.client.get() {
            return Some(client);
        }
        let mut builder = if self.servers.is_empty() {
            TokioResolver::builder_tokio().ok()?
        } else {
            let config = ResolverConfig::from_name_servers(self.servers.iter().map(name_server).collect());
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        let options = builder.options_mut();
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
        let client = builder.build().ok()?;
        Some(self.client.get_or_init(|| client))
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

/// No search domain may turn a granted name into another one.
fn absolute(name: &HostName) -> Option<Name> {
    Name::from_labels(name.as_str().split('.').map(str::as_bytes)).ok()
}
