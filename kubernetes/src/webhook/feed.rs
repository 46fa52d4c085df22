//! Tells each sidecar its configuration and its pod's plan, and takes its notices.
//!
//! A pod has one service account, so any right that its sidecar had, its workload would have too. The sidecar has none.
//! It shows a token that names its pod and that only the controller accepts.

use std::{sync::Arc, time::Duration};

use http::{
    Method, Request, StatusCode,
    header::{AUTHORIZATION, IF_NONE_MATCH},
    request::Parts,
};
use hyper::body::Incoming;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, api::PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    API_DEADLINE, Controller,
    excerpt::Files,
    https::{self, Lane, Reply},
};
use crate::{Plan, PodId, digest_of, inject::AUDIENCE, plan::Ruling};

/// A GET yields [`News`]. With the last one's `tag` in `If-None-Match`, it waits for a change, or yields 304.
pub(crate) const NEWS_PATH: &str = "/v1/news";
/// Takes a POST of one [`Notice`](crate::Notice).
pub(crate) const NOTICES_PATH: &str = "/v1/notices";
/// The longest wait for a change. It bounds how long a connection that died in silence hides one.
pub(crate) const WAIT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) struct News {
    pub(crate) tag: String,
    /// Empty if the configuration has no place for this sidecar. The plan then says why.
    pub(crate) files: Files,
    pub(crate) plan: Plan,
}

type Refusal = (StatusCode, String);

impl News {
    /// A sidecar that can be given no configuration is shut, and told why.
    fn new(excerpt: Result<Files, String>, plan: &Plan) -> Self {
        let (files, plan) = match excerpt {
            Ok(files) => (files, plan.clone()),
            Err(why) => (Files::new(), Plan(Ruling::Shut(format!("its sidecar cannot be configured. {why}")))),
        };
        Self { tag: digest_of(&json!([&files, &plan]).to_string()), files, plan }
    }
}

pub(super) async fn answer(controller: Arc<Controller>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let outcome = async {
        let pod = caller(&controller, &head).await?;
        match (&head.method, head.uri.path()) {
            (&Method::GET, NEWS_PATH) => news(&controller, &pod, &head).await,
            (&Method::POST, NOTICES_PATH) => {
                let (notice, _paid) =
                    https::read_json(&head, body, Lane::Quick).await.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
                controller.directory.report(&pod, notice);
                Ok(https::plain(StatusCode::NO_CONTENT, ""))
            }
            _ => Err((StatusCode::NOT_FOUND, "The controller is of another release. Replace the pod.".into())),
        }
    };
    outcome.await.unwrap_or_else(|(status, why)| https::plain(status, why))
}

async fn news(controller: &Controller, pod: &PodId, head: &Parts) -> Result<Reply, Refusal> {
    let excerpt = controller.operator.excerpt(&pod.namespace);
    let (mut changes, deadline) = (controller.directory.changes(), Instant::now() + WAIT);
    let mut known = None;
    loop {
        let plan = controller.directory.plan(&pod.namespace, &pod.uid).map_err(|error| error.0);
        let plan = plan.and_then(|plan| plan.ok_or("The controller has not heard of this pod.".into()));
        if let Some(plan) = plan.as_ref().ok().filter(|&plan| known.as_ref() != Some(plan)) {
            let news = News::new(excerpt.clone(), plan);
            if head.headers.get(IF_NONE_MATCH).is_none_or(|theirs| *theirs != news.tag) {
                return Ok(https::json(json!(news).to_string()));
            }
            known = Some(plan.clone());
        }
        if timeout_at(deadline, changes.changed()).await.is_err() {
            let unchanged = |_| https::plain(StatusCode::NOT_MODIFIED, "");
            return plan.map(unchanged).map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why));
        }
    }
}

async fn caller(controller: &Controller, head: &Parts) -> Result<PodId, Refusal> {
    let unknown = || (StatusCode::UNAUTHORIZED, format!("Send a pod's token for the audience {AUDIENCE}."));
    let token = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let spec =
        TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.ok_or_else(unknown)?.into()) };
    let review = TokenReview { spec, ..TokenReview::default() };
    let (reviews, params) = (Api::all(controller.client.clone()), PostParams::default());
    let failed = |cause: String| (StatusCode::BAD_GATEWAY, format!("The controller cannot check the token: {cause}"));
    let review =
        timeout(API_DEADLINE, reviews.create(&params, &review)).await.map_err(|late| failed(late.to_string()))?;
    pod_of(review.map_err(|error| failed(error.to_string()))?).ok_or_else(unknown)
}

fn pod_of(review: TokenReview) -> Option<PodId> {
    let status = review.status.filter(|status| status.authenticated == Some(true))?;
    status.audiences?.iter().find(|audience| *audience == AUDIENCE)?;
    let user = status.user?;
    let namespace = user.username?.strip_prefix("system:serviceaccount:")?.split_once(':')?.0.into();
    let mut extra = user.extra?;
    let mut fact = |name: &str| extra.remove(&format!("authentication.kubernetes.io/pod-{name}"))?.pop();
    Some(PodId { namespace, name: fact("name")?, uid: fact("uid")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sidecar_that_the_configuration_no_longer_serves_loses_its_grants() {
        let open = Plan(Ruling::Open { grants: Vec::new(), ceilings: Vec::new() });
        let served = News::new(Ok(Files::from([("config.yaml".into(), "{}".into())])), &open);
        assert_eq!((&served.plan, served.files.len()), (&open, 1));

        let dropped = News::new(Err("It is no tenant.".into()), &open);
        assert!(matches!(&dropped.plan.0, Ruling::Shut(why) if why.ends_with("It is no tenant.")));
        assert!(dropped.files.is_empty() && dropped.tag != served.tag);
    }
}
