//! The demo's DNS server. It answers honestly at first, and then rebinds one name to an address that is not opened.

use std::net::Ipv4Addr;

use hickory_proto::{
    op::Message,
    rr::{RData, Record, RecordType},
};
use tokio::net::UdpSocket;

use super::DOCS_HOST;

/// Stands for some internal service. The gateway refuses it, so nothing needs to listen there.
pub(super) const INTERNAL: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub(super) async fn serve(socket: UdpSocket, has_rebound: impl Fn() -> bool) {
    let mut query = [0; 1500];
    while let Ok((length, peer)) = socket.recv_from(&mut query).await {
        if let Some(reply) = answer(query.split_at(length).0, has_rebound()) {
            socket.send_to(&reply, peer).await.ok();
        }
    }
}

fn answer(query: &[u8], has_rebound: bool) -> Option<Vec<u8>> {
    let mut reply = Message::from_vec(query).ok()?.into_response();
    let question = reply.queries.first()?;
    if question.query_type == RecordType::A {
        let is_rebound = has_rebound && question.name.to_ascii().to_lowercase().starts_with(DOCS_HOST);
        let address = if is_rebound { INTERNAL } else { Ipv4Addr::LOCALHOST };
        reply.answers.push(Record::from_rdata(question.name.clone(), 0, RData::A(address.into())));
    }
    reply.to_vec().ok()
}
