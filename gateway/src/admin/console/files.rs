//! The console's files, from `gateway/console/`. They hold no data, so they need no token.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "dom.js" "format.js" "icon.svg" "index.html" "main.js" "pages/activity.js" "pages/approvals.js"
    "pages/findings.js" "pages/sandbox.js" "pages/sandboxes.js" "pages/sign-in.js" "parts/approval.js" "parts/chart.js"
    "parts/detail.js" "parts/dialogs.js" "parts/feed.js" "parts/grant.js" "parts/icons.js" "parts/totals.js"
    "parts/widgets.js" "record.js" "shell.js" "styles/base.css" "styles/layout.css" "styles/parts.css"
};

pub(super) fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some(([(CONTENT_TYPE, media_type)], *text).into_response())
}
