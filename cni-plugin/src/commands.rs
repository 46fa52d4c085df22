//! The commands of CNI. Only the start and the check of a pod in node mode can fail for want of the gateway.

use std::fmt::Display;
use std::io::{self, Write};
use std::{thread, time::Duration};

use serde_json::Value;
use tollkeep_sidecar::pod::{self, Call, Gateway, Installer, Origin, Pod, PodFence, Removal};

use crate::failure::{Code, Failure};
use crate::input::{self, Attachment, Config, Enrolment};

/// The gateway may have to ask the API server about the pod. The kubelet allows a sandbox minutes, and then retries.
const ADD_PATIENCE: Duration = Duration::from_secs(30);
/// For every other call, which the gateway answers from what it has.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn add(config: &Config, attachment: &Attachment) -> Result<Value, Failure> {
    let unchained = || Code::Configuration.because("there is no prevResult: put tollkeep-cni after the primary plugin");
    let result = config.prev_result.clone().ok_or_else(unchained)?;
    sweep(config);
    match config.enrolment()? {
        None => {}
        Some(Enrolment::Sidecar { uid }) => input::namespace()?.0.within(|| pod::capture(uid))?,
        Some(Enrolment::Node) => add_fence(config, attachment)?,
    }
    Ok(result)
}

fn add_fence(config: &Config, Attachment { container, link }: &Attachment) -> Result<(), Failure> {
    let (namespace, netns) = input::namespace()?;
    let fence = PodFence::at(&config.run_dir, container);
    let call = Call::Add(Pod {
        namespace: input::argument("K8S_POD_NAMESPACE")?,
        name: input::argument("K8S_POD_NAME")?,
        uid: input::argument("K8S_POD_UID")?,
        container: container.clone(),
        fence: fence.path().into(),
    });
    if fence.exists() {
        return Err(Code::Unsupported.because("this pod has a fence already, and can have only one network"));
    }
    let gateway = Gateway::connect(&config.run_dir, ADD_PATIENCE).map_err(gateway_is_down)?;
    let origin = Origin { network: config.name.clone(), netns, link: link.clone() };
    // The gateway does its part while the kernel moves the link. If it has gone, hearing it fails too.
    let built = fence.build(&namespace, &origin, || gateway.ask(&call).or(Ok(())));
    let outcome = built.map_err(Failure::from).and_then(|()| verdict(gateway.hear(), Code::Refused));
    if outcome.is_err() {
        // The runtime's DEL follows, and tells the gateway.
        fence.remove().unwrap_or_else(note);
    }
    outcome
}

pub(crate) fn del(config: &Config, Attachment { container, link }: &Attachment) -> Result<(), Failure> {
    let fence = PodFence::at(&config.run_dir, container);
    // A second attachment was refused, and its DEL must spare the first.
    if fence.origin().is_some_and(|origin| origin.link != *link || origin.network != config.name) {
        return Ok(());
    }
    // After a reboot or a failed ADD, only the gateway remembers the pod.
    if fence.exists() || matches!(config.enrolment(), Ok(Some(Enrolment::Node))) {
        fence.remove()?;
        tell(config, &Call::Del(container.clone()));
    }
    sweep(config);
    leave(config);
    Ok(())
}

pub(crate) fn check(config: &Config, Attachment { container, link }: &Attachment) -> Result<(), Failure> {
    let fence = PodFence::at(&config.run_dir, container);
    match config.enrolment()? {
        None if !fence.exists() => Ok(()),
        Some(Enrolment::Sidecar { .. }) => match input::namespace()?.0.within(pod::is_captured)? {
            true => Ok(()),
            false => Err(Code::Broken.because("the pod has lost its rules")),
        },
        None | Some(Enrolment::Node) => {
            fence.check(&input::namespace()?.0, link).map_err(|error| Code::Broken.because(error))?;
            verdict(call(config, &Call::Check(container.clone())), Code::Broken)
        }
    }
}

pub(crate) fn gc(config: &Config) -> Result<(), Failure> {
    let valid = config.valid_attachments.as_ref().or(config.attachments.as_ref());
    let (mut keep, mut outcome) = (Vec::new(), Ok(()));
    for fence in PodFence::all(&config.run_dir)? {
        let is_valid = valid.into_iter().flatten().any(|valid| valid.container == fence.container());
        if is_valid || fence.origin().is_some_and(|origin| origin.network != config.name) {
            keep.push(fence.container().to_owned());
        } else {
            outcome = outcome.and(fence.remove());
        }
    }
    tell(config, &Call::Gc(keep));
    leave(config);
    Ok(outcome?)
}

/// Never fails: a runtime would take the whole node's network for down, though only enrolled pods cannot start.
pub(crate) fn status(config: &Config) {
    tell(config, &Call::Status);
}

/// Removes the fences of pods that went without a DEL, as when the primary CNI had just rewritten its configuration.
/// Each would go on answering for an address that is free again.
fn sweep(config: &Config) {
    for fence in PodFence::all(&config.run_dir).unwrap_or_default() {
        if fence.origin().is_some_and(|origin| matches!(origin.netns.try_exists(), Ok(false))) {
            fence.remove().unwrap_or_else(note);
            tell(config, &Call::Del(fence.container().into()));
        }
    }
}

/// Finishes an uninstall that had to wait for fenced pods.
fn leave(config: &Config) {
    let Some(leaving) = &config.leaving else { return };
    if PodFence::all(&config.run_dir).is_ok_and(|fences| fences.is_empty()) {
        let (bin_folder, conf_folder) = (leaving.bin_dir.clone(), leaving.conf_dir.clone());
        let installer = Installer { bin_folder, conf_folder, run_folder: config.run_dir.clone() };
        let finish = |removal| match removal {
            Removal::Done => {
                thread::sleep(Installer::RELOAD);
                installer.delete_plugin()
            }
            _ => Ok(()),
        };
        installer.unchain().and_then(finish).unwrap_or_else(note);
    }
}

/// Makes a call that the command can do without.
fn tell(config: &Config, what: &Call) {
    verdict(call(config, what), Code::Refused).unwrap_or_else(|failure| note(failure.text));
}

fn call(config: &Config, call: &Call) -> io::Result<Result<(), String>> {
    let gateway = Gateway::connect(&config.run_dir, PATIENCE)?;
    gateway.ask(call)?;
    gateway.hear()
}

fn verdict(answer: io::Result<Result<(), String>>, if_refused: Code) -> Result<(), Failure> {
    answer.map_err(gateway_is_down)?.map_err(|text| if_refused.because(format!("the node's gateway says: {text}")))
}

fn gateway_is_down(error: io::Error) -> Failure {
    Code::TryLater
        .because(format!("the node's gateway does not answer ({error}). Is Tollkeep's pod on this node ready?"))
}

/// Goes to the runtime's log.
pub(crate) fn note(text: impl Display) {
    writeln!(io::stderr(), "tollkeep-cni: {text}").ok();
}
