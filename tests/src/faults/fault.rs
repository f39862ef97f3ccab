//! The faults, and where in a run each can strike.

use std::fmt;

use super::call::Kind;

/// One call of a run: the `nth` request that looks like this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub kind: Kind,
    pub request: String,
    pub nth: usize,
}

/// What happens to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    /// The controller is killed just before the request arrives, and restarted.
    KillBefore,
    /// The controller is killed once the request has taken effect, before the reply, and restarted.
    KillAfter,
    /// The request is answered with this status, and has no effect.
    Status(u16),
    /// The request takes effect, and the connection drops instead of a reply.
    Drop,
    /// The connection drops halfway through the reply.
    Cut,
    /// The request and its next two repeats are answered with 500.
    Thrice,
    /// From this request on, its service answers all with 503, for longer than the Lease lasts.
    Outage,
    /// The request is never answered.
    Hang,
    /// The controller is frozen until another replica has finished the story, and then wakes up.
    Pause,
    /// Like [`Blow::Pause`], and the request arrives only then.
    Overtaken,
    /// Another replica starts, and the first gets SIGTERM.
    RollingRestart,
}

/// What happens throughout a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Watch events arrive late.
    LateEvents,
    /// No watch event ever arrives: in its place the stream ends with 410 Gone.
    Gone,
    /// The first stream of each watch stays open and delivers nothing.
    SilentStream,
    /// Two replicas run from the start.
    TwoReplicas,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    At(Point, Blow),
    Throughout(Weather),
}

impl Fault {
    /// Every fault for a scenario whose clean run made these calls.
    pub fn all(points: &[Point], one_replica: bool) -> Vec<Self> {
        use Blow::{Cut, Drop, Hang, KillAfter, KillBefore, Outage, Overtaken, Pause, RollingRestart, Status, Thrice};
        let mut faults = Vec::new();
        for point in points {
            // A kill at a read is one before the next write, and only a write can meet a conflict.
            let blows: &[_] = match point.kind {
                Kind::Change => {
                    &[KillBefore, KillAfter, Status(409), Status(429), Status(500), Drop, Hang, Thrice, Outage]
                }
                Kind::Event => &[KillBefore, KillAfter, Status(409), Status(429), Status(500), Drop, Hang],
                Kind::Lease if point.request.contains(" GET ") => &[Status(500), Hang],
                Kind::Lease => &[Status(409), Drop, Hang],
                Kind::Read => &[Status(500), Cut, Hang],
                Kind::List => &[Status(500), Cut],
                Kind::NextPage => &[Status(410), Status(429), Cut, Hang],
                Kind::Watch => &[Status(500)],
            };
            faults.extend(blows.iter().map(|&blow| Self::At(point.clone(), blow)));
        }
        faults.extend([Weather::LateEvents, Weather::Gone, Weather::SilentStream].map(Self::Throughout));
        if !one_replica {
            let changes: Vec<_> = points.iter().filter(|point| point.kind == Kind::Change).collect();
            faults.extend(changes.iter().flat_map(|&point| [Pause, Overtaken].map(|it| Self::At(point.clone(), it))));
            faults.extend(changes.get(changes.len() / 2).map(|&point| Self::At(point.clone(), RollingRestart)));
            faults.push(Self::Throughout(Weather::TwoReplicas));
        }
        faults
    }

    /// Whether a run spends most of its time waiting.
    pub fn is_idle(&self) -> bool {
        self.is_slow() || self.freezes() || matches!(self, Self::At(_, Blow::Thrice | Blow::Outage))
    }

    /// Whether it freezes the controller until the story is over.
    pub fn freezes(&self) -> bool {
        matches!(self, Self::At(_, Blow::Pause | Blow::Overtaken))
    }

    /// Whether a run has to sit out one of the controller's long deadlines.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::At(_, Blow::Hang) | Self::Throughout(Weather::SilentStream))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(point, blow) => write!(f, "{blow:?} at {} #{}", point.request, point.nth + 1),
            Self::Throughout(weather) => write!(f, "{weather:?}"),
        }
    }
}
