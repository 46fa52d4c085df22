//! OpenShell's path globs. Its manual lets `*` cross `/`, and some releases do not, so an allow rule gets the narrower
//! reading and a deny rule the wider.

use tollkeep_matchers::document::{Node, Problem};

use crate::import::{Change::Narrower, given, glob, note::quote, scope::Set, sheet::Sheet};

/// Not `*`, which matches no path where it stops at `/`.
const ANY: [&str; 3] = ["", "**", "/**"];

/// What the `path` of `node` surely matches.
pub(super) fn allowed(node: &Node, has_encoded_slashes: bool, sheet: &mut Sheet) -> Result<Set<String>, Problem> {
    let Some((node, text)) = narrowing(node)? else { return Ok(None) };
    let mut paths = Vec::new();
    for choice in glob::choices(text) {
        let choice = if choice.starts_with("**/") { format!("/{choice}") } else { choice };
        if !glob::is_plain(&choice) || !choice.starts_with('/') {
            sheet.note(node, Narrower, format!("the path {} is left out, as no pattern says it", quote(&choice)));
            continue;
        }
        if choice.split('/').any(|segment| segment != "**" && segment.contains('*')) {
            sheet.note(node, Narrower, "in an allow rule, `*` stays inside one segment of the path");
        }
        // A grant's `**` may be no segment at all, where OpenShell's keeps the slashes around it.
        let choice = glob::escaped(&choice);
        let segments = choice.split('/').map(|one| if one == "**" { "*/**".into() } else { glob::single_stars(one) });
        let path = segments.collect::<Vec<_>>().join("/");
        if let Some(folder) = path.strip_suffix("*/**").filter(|_| choice.ends_with("/**")) {
            paths.push(folder.into());
            paths.extend(has_encoded_slashes.then(|| format!("{folder}*%2F*/**")));
        }
        paths.push(path);
    }
    Ok(Some(paths))
}

/// All that the `path` of `node` might match.
pub(super) fn denied(node: &Node) -> Result<Set<String>, Problem> {
    Ok(narrowing(node)?.map(|(_, text)| glob::choices(text).iter().flat_map(|one| glob::paths_around(one)).collect()))
}

fn narrowing(node: &Node) -> Result<Option<(&Node, &str)>, Problem> {
    let Some(path) = given(node, "path") else { return Ok(None) };
    Ok(Some((path, path.text()?)).filter(|(_, text)| !ANY.contains(text)))
}
