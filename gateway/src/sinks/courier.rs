//! Gets one batch to a receiver, however many tries that takes.
//!
//! A receiver that is set up wrongly may blame every record. Checkpoints tell that from a bad record: they are small,
//! alike and frequent, and no sandbox has a hand in them. So a blamed checkpoint stops the sink, and is not dropped.

use std::{
    io::{self, Write},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tokio::{sync::oneshot, time::sleep};

use super::{
    answer::{Answer, Failure, Fate},
    elasticsearch,
    follow::Follower,
    otlp,
    post::Client,
    splunk, syslog,
    trail::Checkpoints,
};
use crate::{
    config::{Api, Outlet, Service},
    random,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A receiver that asks for more is asked again after this long.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(15);
/// OTLP stores such as Loki refuse records for their age, so only a younger checkpoint shows a fault of the setup.
const MAX_OTLP_CHECKPOINT_AGE: Duration = Duration::from_mins(30);
const BLAMES_CHECKPOINT: &str = "it refuses even a checkpoint, so check its own settings";

pub(super) struct Courier<'a> {
    follower: &'a Follower,
    client: Client<'a>,
    /// Half of the least that the receiver has found too large.
    most_bytes: usize,
    /// After the next failure.
    pause: Duration,
}

/// The follower retired first.
pub(super) struct Retired;

impl<'a> Courier<'a> {
    pub(super) fn new(follower: &'a Follower) -> Self {
        let client = Client::new(&follower.sink, &follower.settings);
        Self { follower, client, most_bytes: usize::MAX, pause: FIRST_PAUSE }
    }

    /// Returns once each record has been taken, or refused for good.
    pub(super) async fn deliver(&mut self, records: Vec<Vec<u8>>, checkpoints: &Checkpoints) -> Result<(), Retired> {
        let (sink, status) = (&self.follower.sink, &self.follower.status);
        // The last goes first.
        let mut groups = vec![records];
        while let Some(mut group) = groups.pop() {
            let (count, bytes) = (group.len(), group.iter().map(Vec::len).sum::<usize>());
            if count == 0 {
                continue;
            }
            let answer = if count > 1 && bytes > self.most_bytes { None } else { Some(self.send(&group).await) };
            let (refused, cause) = match answer {
                Some(Ok(Answer::Taken)) => (0, String::new()),
                Some(Ok(Answer::Partly { refused, cause })) => (refused.min(count), cause),
                Some(Ok(Answer::TooLarge)) if count == 1 => (1, format!("one of {bytes} bytes is too large for it")),
                Some(Ok(Answer::Spoilt(cause))) if count == 1 => (1, cause),
                None | Some(Ok(Answer::TooLarge | Answer::Spoilt(_))) => {
                    if matches!(answer, Some(Ok(Answer::TooLarge))) {
                        self.most_bytes = bytes / 2;
                    }
                    groups.extend([group.split_off(count / 2), group]);
                    continue;
                }
                Some(Ok(Answer::Each(fates))) => match self.settle(&mut group, fates, checkpoints) {
                    Some(cause) => {
                        groups.push(group);
                        self.back_off(cause.into()).await?;
                        continue;
                    }
                    None => (0, String::new()),
                },
                Some(Err(failure)) => {
                    groups.push(group);
                    self.back_off(failure).await?;
                    continue;
                }
            };
            if refused == count && group.iter().any(|record| self.is_blameless(record, checkpoints)) {
                self.most_bytes = usize::MAX;
                groups.push(group);
                self.back_off(format!("{BLAMES_CHECKPOINT}: {cause}").into()).await?;
                continue;
            }
            self.pause = FIRST_PAUSE;
            status.note_success();
            status.note_delivered(group.len() - refused);
            if refused > 0 {
                status.note_refused(refused, &sink.tame(&cause));
            }
        }
        Ok(())
    }

    /// Leaves in `group` the records that are to be sent again, and says why there are any.
    fn settle(&mut self, group: &mut Vec<Vec<u8>>, fates: Vec<Fate>, checkpoints: &Checkpoints) -> Option<String> {
        let blames_checkpoint = group
            .iter()
            .zip(&fates)
            .any(|(record, fate)| matches!(fate, Fate::Refused(_)) && self.is_blameless(record, checkpoints));
        let (sink, status, mut hindrance) = (&self.follower.sink, &self.follower.status, None);
        for (record, fate) in std::mem::take(group).into_iter().zip(fates) {
            match fate {
                Fate::Taken => {
                    self.pause = FIRST_PAUSE;
                    status.note_delivered(1);
                }
                Fate::Refused(cause) if blames_checkpoint => {
                    group.push(record);
                    hindrance = Some(format!("{BLAMES_CHECKPOINT}: {cause}"));
                }
                Fate::Refused(cause) => status.note_refused(1, &sink.tame(&cause)),
                Fate::Postponed(cause) => {
                    group.push(record);
                    hindrance = Some(cause);
                }
            }
        }
        hindrance
    }

    fn is_blameless(&self, record: &[u8], checkpoints: &Checkpoints) -> bool {
        let Some(time) = checkpoints.get(record) else { return false };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_otlp = matches!(self.follower.sink.terms.outlet, Outlet::Http(Service { api: Api::OtlpLogs, .. }));
        !is_otlp || now.saturating_sub(Duration::from_millis(*time)) < MAX_OTLP_CHECKPOINT_AGE
    }

    async fn send(&mut self, records: &[Vec<u8>]) -> Result<Answer, Failure> {
        let Follower { sink, settings, .. } = self.follower;
        match &sink.terms.outlet {
            Outlet::Http(service) => match service.api {
                Api::OtlpLogs | Api::OtlpSpans { .. } => otlp::send(&mut self.client, service, records).await,
                Api::Splunk { .. } => splunk::send(&mut self.client, service, records).await,
                Api::Elasticsearch { .. } => elasticsearch::send(&mut self.client, service, records).await,
            },
            Outlet::Syslog(terms) => syslog::send(sink, settings, terms, records).await,
            Outlet::Stdout => {
                let written = print(records.concat()).await;
                written.map(|()| Answer::Taken).map_err(|error| format!("cannot write: {error}").into())
            }
        }
    }

    /// Reports a failure, and waits until it is time for the next try. A stop shortens only the pauses that we chose.
    pub(super) async fn back_off(&mut self, failure: Failure) -> Result<(), Retired> {
        let follower = self.follower;
        follower.status.note_failure(&follower.sink.tame(&failure.cause));
        let asked = failure.wait.unwrap_or_default().clamp(FIRST_PAUSE, MAX_RETRY_AFTER);
        // Gateways that lost a receiver together do not all come back at once.
        let [chance] = random::bytes().unwrap_or([0]);
        let chosen = self.pause.mul_f32(1.0 - f32::from(chance) / 512.0);
        self.pause = (2 * self.pause).min(MAX_PAUSE);
        let pause = async { tokio::join!(sleep(asked), follower.rest(chosen)) };
        follower.retiring.run_until_cancelled(pause).await.map(drop).ok_or(Retired)
    }
}

/// On a thread of its own, since a runtime waits for its threads when it ends, and a pipe may never be read.
async fn print(lines: Vec<u8>) -> io::Result<()> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        let written = io::stdout().lock().write_all(&lines);
        sender.send(written).ok();
    })?;
    receiver.await.map_err(io::Error::other)?
}
