use jiff::Timestamp;

use super::view::Page;
use super::view::records::Schedule;
use super::{Error, Service};
use crate::access::{Caller, Right};

impl Service {
    /// Those of the caller's tenant.
    pub fn schedules(&self, caller: &Caller) -> Result<Page<Schedule>, Error> {
        caller.require(Right::Oversee)?;
        let all = self.runtime.project().settings.schedules.iter();
        let own = all.filter(|(_, schedule)| schedule.tenant.clone().unwrap_or_default() == caller.tenant);
        let items = own.map(|(name, schedule)| Schedule {
            name: name.clone(),
            cron: schedule.cron.1.clone(),
            time_zone: schedule.time_zone.name().into(),
            workflow: schedule.workflow.clone(),
            thread_id: schedule.thread_id.clone(),
            next_at: schedule.next_after(Timestamp::now()),
        });
        Ok(Page { items: items.collect(), next: None })
    }
}
