//! What a proposed rule would add, by example, and where the sandbox's bounds would stop it.

use tollkeep_matchers::{ExcessKind, Proposal, Prover, Sample};

use super::proposal::{Rejected, bad};
use crate::policy::Policy;

const MAX_EXAMPLES: usize = 6;

/// Returns requests that only the rule would allow, and warnings. A rule that shows no use within the bounds is refused.
pub(super) fn survey(proposal: &Proposal, policy: &Policy) -> Result<(Vec<String>, Vec<String>), Rejected> {
    let Proposal { alone, amended, samples, .. } = proposal;
    let is_added = |sample: &&Sample| {
        [alone, amended].iter().all(|grant| sample.passes(grant) != Some(false))
            && sample.passes(&policy.grant) != Some(true)
    };
    let (mut examples, mut vague, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for sample in samples.iter().filter(is_added) {
        match policy.bounds.iter().find(|bound| sample.passes(&bound.grant) == Some(false)) {
            Some(bound) => warnings.push(format!("It asks for more than {} allows, such as {sample}.", bound.kind)),
            None if sample.passes(amended).is_none() => vague.push(format!("{sample}, with a body that it allows")),
            None => examples.push(sample.to_string()),
        }
    }
    if examples.is_empty() && vague.is_empty() && !warnings.is_empty() {
        return Err(bad("it is beyond the operator's ceiling or a parent's grant, which no approval can pass"));
    }
    if examples.is_empty() || !vague.is_empty() {
        // A sample has no body, and the prover writes one.
        let added = Prover::QUICK.examples(MAX_EXAMPLES).prove(amended, &policy.grant).excesses;
        let (mut within, mut is_any_beyond) = (Vec::new(), false);
        for example in added.iter().filter(|it| it.kind != ExcessKind::Form).map(|it| &it.example) {
            match policy.bounds.iter().find(|bound| example.passes(&bound.grant) == Some(false)) {
                Some(bound) => {
                    is_any_beyond = true;
                    warnings.push(format!("It asks for more than {} allows, such as {example}.", bound.kind));
                }
                None => within.push(example.to_string()),
            }
        }
        // Other bodies may pass the bounds, so the rule is neither refused nor said to add nothing.
        if is_any_beyond {
            vague.iter_mut().for_each(|sample| sample.push_str(", if the bounds do too"));
        }
        examples.extend(if within.is_empty() { vague } else { within });
    }
    if examples.is_empty() {
        warnings.push("No request was found that it would add. The grant may allow or deny them all already.".into());
    }
    examples.truncate(MAX_EXAMPLES);
    warnings.truncate(1);
    Ok((examples, warnings))
}
