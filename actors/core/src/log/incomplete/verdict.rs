//! What became of an event here, and why. A rule is not stored with a rejection, so it is found by judging again.

use ruma::{EventId, OwnedEventId, OwnedServerName};
use weft_store::Result;

use crate::log::{
    record::event::{EventNo, Fate},
    turn::Room,
};

pub enum Verdict {
    Unknown,
    /// For a key of this server, or else for events that could not be fetched.
    Waiting(Option<OwnedServerName>),
    /// The rejection goes back to `cause`, which may be the event itself. With no `rule`, nothing forbids that now.
    Rejected {
        cause: OwnedEventId,
        rule: Option<String>,
    },
    /// With the rule that the current state holds against it, if one still does.
    SoftFailed(Option<String>),
    Accepted,
}

impl Room<'_> {
    pub fn verdict(&mut self, id: &EventId) -> Result<Verdict> {
        let Some((event, stored)) = self.data().find(id)? else { return self.wait_of(id) };
        Ok(match stored.fate {
            Fate::Logged(_) | Fate::Outlier => Verdict::Accepted,
            Fate::Rejected => self.rejection(event)?,
            Fate::SoftFailed => {
                let pdu = self.pdu(event)?;
                Verdict::SoftFailed(self.check_against_state(&pdu, self.head.mark.state)?.err())
            }
        })
    }

    fn wait_of(&self, id: &EventId) -> Result<Verdict> {
        let Some(row) = self.waiting(id)?.filter(|row| row.json.is_some()) else { return Ok(Verdict::Unknown) };
        Ok(Verdict::Waiting(self.data().root_of_wait(row)?.awaited_server()))
    }

    fn rejection(&mut self, mut event: EventNo) -> Result<Verdict> {
        'cited: loop {
            let stored = self.data().shared(event)?;
            for cited in &stored.auth {
                if self.data().unless_expired(*cited)?.is_some_and(|cited| cited.fate == Fate::Rejected) {
                    event = *cited;
                    continue 'cited;
                }
            }
            let pdu = self.pdu(event)?;
            let mut rule = match self.cited_auth(&pdu)? {
                Ok((_, ruling)) => ruling.err(),
                Err(_) => Some("its auth events are not here".to_owned()),
            };
            if let Some(states) = stored.states.filter(|_| rule.is_none()) {
                rule = self.check_against_state(&pdu, states.before)?.err();
            }
            return Ok(Verdict::Rejected { cause: stored.id.clone(), rule });
        }
    }
}
