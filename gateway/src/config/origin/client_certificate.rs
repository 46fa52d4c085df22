//! `client_certificate:`

use serde_json::Value;
use tollkeep_matchers::document::{
    Node, Problem,
    schema::{fields, text},
};
use tollkeep_vault_adapters::{ClientCertificate, Origin};

use crate::config::{loader::File, secrets::location};

pub(in crate::config) fn read(node: &Node, file: &File) -> Result<Origin, Problem> {
    let fields = node.fields("`client_certificate`", &["certificate", "key"])?;
    let chain = location(fields.require("certificate", "file:client.pem")?, &file.folder)?;
    let key = location(fields.require("key", "file:client.key")?, &file.folder)?;
    Ok(Origin::ClientCertificate(ClientCertificate::new(chain, key)))
}

pub(in crate::config) fn schema() -> Value {
    let keys = [
        ("certificate", "Where the chain is, in PEM, such as file:client.pem.", text()),
        ("key", "Where its private key is, in PEM.", text()),
    ];
    fields(&["certificate", "key"], keys)
}
