//! A PKCS#12 trust store (RFC 7292) for Java. It holds only public certificates, so it has no encryption and no MAC,
//! and opens with any password or none.

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag, construct_der};

const DATA: &[u64] = &[1, 2, 840, 113_549, 1, 7, 1];
const CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113_549, 1, 12, 10, 1, 3];
const X509_CERTIFICATE: &[u64] = &[1, 2, 840, 113_549, 1, 9, 22, 1];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113_549, 1, 9, 20];
/// Java takes a certificate as a trust anchor only if it carries this attribute.
const TRUSTED_FOR: &[u64] = &[2, 16, 840, 1, 113_894, 746_875, 1, 1];
const ANY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

pub(super) fn trust_store<'a>(certificates: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let bags = construct_der(|out| {
        out.write_sequence(|bags| certificates.enumerate().for_each(|(index, der)| bag(bags.next(), index, der)));
    });
    let safe = construct_der(|out| out.write_sequence(|contents| typed_bytes(contents.next(), DATA, &bags)));
    construct_der(|out| {
        out.write_sequence(|store| {
            store.next().write_u8(3);
            typed_bytes(store.next(), DATA, &safe);
        });
    })
}

fn bag(out: DERWriter<'_>, index: usize, certificate: &[u8]) {
    out.write_sequence(|bag| {
        oid(bag.next(), CERTIFICATE_BAG);
        bag.next().write_tagged(Tag::context(0), |out| typed_bytes(out, X509_CERTIFICATE, certificate));
        bag.next().write_set_of(|attributes| {
            attribute(attributes.next(), FRIENDLY_NAME, |out| out.write_bmp_string(&format!("root-{index}")));
            attribute(attributes.next(), TRUSTED_FOR, |out| oid(out, ANY_USAGE));
        });
    });
}

fn attribute(out: DERWriter<'_>, kind: &[u64], value: impl FnOnce(DERWriter<'_>)) {
    out.write_sequence(|attribute| {
        oid(attribute.next(), kind);
        attribute.next().write_set_of(|values| value(values.next()));
    });
}

/// `SEQUENCE { kind, [0] OCTET STRING }`, the shape of both a ContentInfo and a CertBag.
fn typed_bytes(out: DERWriter<'_>, kind: &[u64], bytes: &[u8]) {
    out.write_sequence(|pair| {
        oid(pair.next(), kind);
        pair.next().write_tagged(Tag::context(0), |out| out.write_bytes(bytes));
    });
}

fn oid(out: DERWriter<'_>, arcs: &[u64]) {
    out.write_oid(&ObjectIdentifier::from_slice(arcs));
}
