//! Patterns over a sequence of parts: a host's labels or a path's segments.
//!
//! They are plain regular languages, with no look-around, so each converts to an automaton.

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Step<T> {
    /// Exactly one part, which must fit.
    One(T),
    /// Any number of parts, or none.
    Any,
}

/// Whether `parts` spell `pattern`. Only the latest `Any` is ever retried, so each part is tried once per step at most.
pub(crate) fn matches<T, I>(pattern: &[Step<T>], mut parts: I, fits: impl Fn(&T, I::Item) -> bool) -> bool
where
    I: Iterator + Clone,
{
    let mut steps = pattern.iter();
    let mut retry = None;
    loop {
        let advanced = match steps.next() {
            Some(Step::Any) if steps.len() == 0 => return true,
            Some(Step::Any) => {
                retry = Some((steps.clone(), parts.clone()));
                true
            }
            Some(Step::One(wanted)) => match parts.next() {
                Some(part) => fits(wanted, part),
                None => return false,
            },
            None if parts.next().is_none() => return true,
            None => false,
        };
        if !advanced {
            let Some((after_any, unconsumed)) = &mut retry else { return false };
            if unconsumed.next().is_none() {
                return false;
            }
            (steps, parts) = (after_any.clone(), unconsumed.clone());
        }
    }
}

/// Whether `wide` matches all that `narrow` does. It may miss a case, but never claims a false one.
pub(crate) fn covers<T>(wide: &[Step<T>], narrow: &[Step<T>], covers: impl Fn(&T, &T) -> bool) -> bool {
    matches(wide, narrow.iter(), |wide, step| matches!(step, Step::One(narrow) if covers(wide, narrow)))
}

/// Whether some sequence matches both patterns.
pub(crate) fn overlap<T>(left: &[Step<T>], right: &[Step<T>], overlap: impl Fn(&T, &T) -> bool) -> bool {
    // Hosts differ soonest at their ends, which settles most pairs without a search.
    for pair in left.iter().rev().zip(right.iter().rev()) {
        match pair {
            (Step::One(a), Step::One(b)) if !overlap(a, b) => return false,
            (Step::One(_), Step::One(_)) => {}
            _ => break,
        }
    }
    let mut seen = std::collections::HashSet::new();
    let mut pending = vec![(0, 0)];
    while let Some((i, j)) = pending.pop() {
        if !seen.insert((i, j)) {
            continue;
        }
        match (left.get(i), right.get(j)) {
            (None, None) => return true,
            (Some(Step::One(a)), Some(Step::One(b))) if overlap(a, b) => pending.push((i + 1, j + 1)),
            (Some(Step::Any), None) => pending.push((i + 1, j)),
            (None, Some(Step::Any)) => pending.push((i, j + 1)),
            (Some(Step::Any), Some(_)) | (Some(_), Some(Step::Any)) => pending.extend([(i + 1, j), (i, j + 1)]),
            _ => {}
        }
    }
    false
}
