//! Something that a security team should hear of, spelt as an OCSF Detection Finding.

use super::{Subject, change::Change, event::Event, json::Json, ocsf};

const FINDING: u32 = 2004;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    MisusedPlaceholder,
    ForeignCredential,
    SecretEchoed,
    PrivateAddress,
    MetadataAddress,
    DnsRebinding,
    DnsExfiltration,
    DenialBurst,
}

pub(super) struct Finding {
    pub(super) kind: Kind,
    pub(super) title: String,
    pub(super) secrets: Vec<String>,
    /// The event that raised it.
    pub(super) evidence: Event,
}

impl Kind {
    pub(super) const ALL: [Self; 8] = [
        Self::MisusedPlaceholder,
        Self::ForeignCredential,
        Self::SecretEchoed,
        Self::PrivateAddress,
        Self::MetadataAddress,
        Self::DnsRebinding,
        Self::DnsExfiltration,
        Self::DenialBurst,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::MisusedPlaceholder => "misused_placeholder",
            Self::ForeignCredential => "foreign_credential",
            Self::SecretEchoed => "secret_echoed",
            Self::PrivateAddress => "private_address",
            Self::MetadataAddress => "metadata_address",
            Self::DnsRebinding => "dns_rebinding",
            Self::DnsExfiltration => "dns_exfiltration",
            Self::DenialBurst => "denial_burst",
        }
    }

    /// Medium where a grant that is too narrow is the likelier cause, and else High.
    fn severity(self) -> u8 {
        if matches!(self, Self::PrivateAddress | Self::DenialBurst) { 3 } else { 4 }
    }
}

impl Finding {
    pub(super) fn write(&self, change: &Change, subject: &Subject, out: &mut Json<'_>) -> serde_json::Result<()> {
        let (Self { kind, evidence, .. }, spelt) = (self, subject.spelt());
        // Create or Update, and New.
        ocsf::begin(out, change.time, FINDING, if change.repeat.is_none() { 1 } else { 2 });
        out.number(r#","severity_id":"#, kind.severity()).raw(r#","status_id":1,"is_alert":true"#);
        ocsf::action(out, evidence);
        if *kind != Kind::DenialBurst {
            ocsf::reasons(out, evidence, *kind != Kind::SecretEchoed);
        }
        out.number(r#","duration":"#, ocsf::microseconds(evidence.duration) / 1000);
        change.write_count(out);
        subject.spell_id(out, r#","finding_info":{"uid":"#, change.serial).raw("-").raw(kind.name()).raw("\"");
        out.text(r#","title":"#, &self.title).texts(r#","types":"#, [kind.name()]).raw(r#"},"evidences":[{"#);
        ocsf::parties(out, subject, evidence);
        out.raw("}]").raw(&spelt.policy).raw(&spelt.metadata).hex("", change.serial, 1).raw("-").raw(kind.name());
        change.end_uid(out);
        subject.spell_id(out, r#","correlation_uid":"#, change.serial).raw("\"");
        out.raw(&spelt.unmapped).texts(r#","secrets":"#, self.secrets.iter().map(String::as_str));
        ocsf::particulars(out, evidence)
    }
}
