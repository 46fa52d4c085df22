//! In an allowed GraphQL document, a second parser finds only root fields and arguments that the grant allows.
#![no_main]

use std::sync::LazyLock;

use graphql_parser::query::{
    Definition, OperationDefinition, Selection, Value as Literal, VariableDefinition, parse_query,
};
use serde_json::{Value, json};
use tollkeep_fuzz::decision::{allows_message, batch, form_values, grant, judge, member};
use tollkeep_matchers::Grant;

const URL: &str = "https://api.test/graphql";
static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "allow: [{host: api.test, path: /graphql, websocket: allow, graphql: {operation: query, field: repo, args: {$.name: app}}}]",
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if allows_message(&GRANT, URL, input) {
        batch(input).iter().for_each(|message| check_envelope(member(message, "payload")));
    }
    // An input that is no request is a document, so that the fuzzer need not escape it.
    let envelope = json!({"query": String::from_utf8_lossy(input), "variables": {"good": "app", "bad": "other"}});
    let posted = format!("POST {URL}\ncontent-type: application/json\n\n{envelope}");
    let Some(allowed) = judge(&GRANT, input).or_else(|| judge(&GRANT, posted.as_bytes())) else { return };
    let request = allowed.head.request();
    for form in [request.query().unwrap_or_default().as_bytes(), allowed.body] {
        let variables = form_values(form, "variables").pop().and_then(|text| serde_json::from_str(&text).ok());
        if serde_json::from_slice::<Value>(form).is_ok() && form == allowed.body {
            batch(form).iter().for_each(check_envelope);
        } else if !form.starts_with(b"{") {
            form_values(form, "query").iter().for_each(|text| check(text, variables.as_ref().unwrap_or_default()));
        }
    }
});

fn check_envelope(envelope: &Value) {
    if let Some(text) = envelope["query"].as_str() {
        let variables = member(envelope, "variables");
        let inside: Option<Value> = variables.as_str().and_then(|text| serde_json::from_str(text).ok());
        check(text, inside.as_ref().unwrap_or(variables));
    }
}

fn check(text: &str, variables: &Value) {
    // A server that cannot read it runs nothing.
    let Ok(document) = parse_query::<&str>(text) else { return };
    for definition in &document.definitions {
        let (is_query, root, declared) = match definition {
            Definition::Fragment(_) => continue,
            Definition::Operation(OperationDefinition::SelectionSet(root)) => (true, root, &[][..]),
            Definition::Operation(OperationDefinition::Query(it)) => {
                (true, &it.selection_set, &*it.variable_definitions)
            }
            Definition::Operation(OperationDefinition::Mutation(it)) => (false, &it.selection_set, &[][..]),
            Definition::Operation(OperationDefinition::Subscription(it)) => (false, &it.selection_set, &[][..]),
        };
        let (mut sets, mut spread) = (vec![root], Vec::new());
        while let Some(set) = sets.pop() {
            for selection in &set.items {
                match selection {
                    Selection::Field(field) if field.name == "__typename" => {}
                    Selection::Field(field) => {
                        let names = Vec::from_iter(field.arguments.iter().filter(|(key, _)| *key == "name"));
                        assert!(is_query && field.name == "repo", "{} is allowed in {text:?}", field.name);
                        assert!(
                            matches!(*names, [(_, value)] if is_app(value, declared, variables)),
                            "{names:?} is allowed in {text:?}"
                        );
                    }
                    Selection::InlineFragment(fragment) => sets.push(&fragment.selection_set),
                    Selection::FragmentSpread(it) if spread.contains(&it.fragment_name) => {}
                    Selection::FragmentSpread(it) => {
                        spread.push(it.fragment_name);
                        sets.extend(document.definitions.iter().filter_map(|definition| match definition {
                            Definition::Fragment(own) if own.name == it.fragment_name => Some(&own.selection_set),
                            _ => None,
                        }));
                    }
                }
            }
        }
    }
}

fn is_app<'a>(literal: &Literal<'a, &'a str>, declared: &[VariableDefinition<'a, &'a str>], given: &Value) -> bool {
    match literal {
        Literal::Variable(name) if given.get(name).is_some() => given[name] == "app",
        Literal::Variable(name) => {
            let mut defaults = declared.iter().filter(|it| it.name == *name).map(|it| it.default_value.as_ref());
            defaults.all(|default| default.is_some_and(spells_app))
        }
        literal => spells_app(literal),
    }
}

/// This parser leaves a line feed at the end of a block string.
fn spells_app<'a>(literal: &Literal<'a, &'a str>) -> bool {
    matches!(literal, Literal::Enum("app"))
        || matches!(literal, Literal::String(text) if text.trim_end_matches('\n') == "app")
}
