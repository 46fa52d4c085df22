//! What one sandbox has open. Nearly all of it ends before anyone looks, so its places and their memory are reused.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::event::Event;
use crate::transport::Progress;

/// Longer than most requests take. With the pause between rounds, it is as much as a crash can hide.
const FIRST_RECORD_AFTER: Duration = Duration::from_secs(2);
const LATER_RECORDS_EVERY: Duration = Duration::from_mins(1);

/// The sandbox's quotas of connections and streams bound it.
#[derive(Default)]
pub(super) struct Open {
    places: Vec<Place>,
    free: Vec<usize>,
}

#[derive(Default)]
struct Place {
    event: Event,
    /// `None` while the place is free.
    course: Option<Course>,
}

struct Course {
    began: Instant,
    progress: Arc<Progress>,
    /// The age at which its next record is due.
    due: Duration,
    records: u32,
}

impl Open {
    pub(super) fn add(&mut self, event: &Event, began: Instant, progress: Arc<Progress>) -> usize {
        let at = self.free.pop().unwrap_or_else(|| {
            // Many sandboxes have one stream each, and a place is large.
            self.places.reserve_exact(usize::from(self.places.is_empty()));
            self.places.push(Place::default());
            self.places.len() - 1
        });
        if let Some(place) = self.places.get_mut(at) {
            place.event.copy_settled(event);
            place.course = Some(Course { began, progress, due: FIRST_RECORD_AFTER, records: 0 });
        }
        at
    }

    pub(super) fn event_at(&mut self, at: usize) -> Option<&mut Event> {
        self.places.get_mut(at).map(|place| &mut place.event)
    }

    pub(super) fn remove(&mut self, at: usize) {
        let Some(place) = self.places.get_mut(at) else { return };
        // A minted secret is revoked when its last holder lets go.
        place.event.secrets.clear();
        place.course = None;
        self.free.push(at);
    }

    /// The records that are due. One that is not taken stays due.
    pub(super) fn due(&mut self, now: Instant) -> impl Iterator<Item = Box<Event>> {
        self.places.iter_mut().filter_map(move |Place { event, course }| {
            let course = course.as_mut()?;
            let age = Some(now.saturating_duration_since(course.began)).filter(|age| *age >= course.due)?;
            (course.due, course.records) = (age + LATER_RECORDS_EVERY, course.records + 1);
            Some(event.so_far(course.records, age, Some(course.progress.bytes())))
        })
    }

    /// Gives back the memory of the free places at the end, and says whether anything is open.
    pub(super) fn tidy(&mut self) -> bool {
        let used = self.places.iter().rposition(|place| place.course.is_some()).map_or(0, |last| last + 1);
        self.places.truncate(used);
        self.places.shrink_to(2 * used);
        self.free.retain(|&at| at < used);
        self.free.shrink_to(2 * used);
        used > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stays_open_is_due_after_two_seconds_and_then_each_minute() {
        let (mut open, start, progress) = (Open::default(), Instant::now(), Arc::<Progress>::default());
        let [brief, long, last] =
            [0, 1, 2].map(|serial| open.add(&Event { serial, ..Event::default() }, start, progress.clone()));
        [brief, last].into_iter().for_each(|at| open.remove(at));
        assert!(open.tidy());
        let mut records = Vec::new();
        for second in 0..=130 {
            progress.add_received(1);
            let due = open.due(start + Duration::from_secs(second));
            records.extend(due.map(|it| (it.serial, it.open.unwrap(), it.duration.as_secs(), it.bytes.unwrap().1)));
        }
        assert_eq!(records, [(1, 1, 2, 3), (1, 2, 62, 63), (1, 3, 122, 123)]);
        assert_eq!(open.add(&Event::default(), start, progress), brief, "a free place is used again");
        [brief, long].into_iter().for_each(|at| open.remove(at));
        assert!(!open.tidy());
        assert_eq!(open.places.capacity(), 0);
    }
}
