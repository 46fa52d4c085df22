//! Takes up the stored sandboxes after a restart. Until it is attached again, nothing listens for a sandbox.

use std::collections::HashMap;

use super::{
    Held, Registry, Saved,
    family::{Family, Member, SharedFamily},
    grants::Source,
    row::{Maker, Row},
    store::Change,
};
use crate::{Error, attach::Door, history::History, state::UPGRADE};

impl Registry {
    /// Attaches none. A fixed sandbox gets its grant from the configuration.
    pub(crate) async fn restore(&self, saved: Saved) -> Result<(), Error> {
        let Saved { rows, grants, mut addresses, mut history } = saved;
        let compile = |(digest, text): (String, String)| Ok((digest.clone(), Source::stored(digest, text)?));
        let grants: HashMap<_, _> =
            grants.into_iter().map(compile).collect::<Result<_, String>>().map_err(|cause| {
                let cause = format!("a stored grant cannot be read:\n{cause}\n");
                Error::State { path: self.gateway.state.path().into(), cause, remedy: UPGRADE }
            })?;
        let mut families: HashMap<String, SharedFamily> = HashMap::new();
        for row in rows {
            let family = row.parent.as_ref().and_then(|parent| families.get(parent)).cloned().unwrap_or_else(|| {
                Family::shared(History::new(self.store.journal(&row), history.remove(&row.id).unwrap_or_default()))
            });
            families.insert(row.id.clone(), family.clone());
            self.index.lock().add(&row, &family);
            let source = row.grant.as_ref().and_then(|granted| grants.get(&granted.digest)).cloned();
            let known = self.addresses(&row, addresses.remove(&row.id).unwrap_or_default());
            self.join(&mut *family.lock().await, row, source, known);
        }
        Ok(())
    }

    /// Attaches the sandboxes that calls made, and that were not paused.
    pub(crate) async fn reattach_all(&self) -> Result<(), Error> {
        let _alone = self.is_open.write().await;
        let families = self.index.lock().families();
        let mut doors = Vec::new();
        for family in families {
            let mut family = family.lock().await;
            let waiting = family.members.iter_mut().filter(|member| !member.row.is_paused);
            for member in waiting.filter(|member| matches!(member.row.maker, Maker::Call { .. })) {
                doors.extend(self.open_for(member).await);
            }
        }
        self.admit(doors).await
    }

    pub(super) async fn reattach(&self, mut held: Held) -> Result<(), Error> {
        let door = self.open_for(held.member_mut()).await;
        drop(held);
        self.admit(door.into_iter().collect()).await
    }

    /// The row of its next generation, and its door. One that cannot be attached says why, and waits for a resume.
    async fn open_for(&self, member: &mut Member) -> Option<(Row, Door)> {
        let opened = self.open_door(&member.row).await;
        let door = opened.map_err(|error| member.detach(Some(error.to_string()))).ok()?;
        let mut row = member.row.clone();
        row.enter(&door);
        Some((row, door))
    }

    async fn admit(&self, arrivals: Vec<(Row, Door)>) -> Result<(), Error> {
        self.store.write(arrivals.iter().filter_map(|(row, _)| Change::put(row, None)).collect()).await?;
        for (row, door) in arrivals {
            let Some(mut held) = self.hold_id(&row.id).await else { continue };
            held.member_mut().replace(row, None);
            self.refresh(&mut held.family, held.at);
            self.attach(held.member_mut(), Some(door));
        }
        Ok(())
    }
}
