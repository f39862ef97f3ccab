//! The faults, and where in a run each can strike.

use std::fmt;

/// One write or issuing call of a run: the `nth` request that looks like this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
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
    /// The request is never answered.
    Hang,
    /// The controller is frozen until another replica has finished the story, and then wakes up.
    Pause,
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
        use Blow::{Drop, Hang, KillAfter, KillBefore, Pause, RollingRestart, Status};
        let mut faults = Vec::new();
        for point in points {
            let blows = [KillBefore, KillAfter, Status(409), Status(429), Status(500), Drop, Hang];
            faults.extend(blows.map(|blow| Self::At(point.clone(), blow)));
        }
        faults.extend([Weather::LateEvents, Weather::Gone, Weather::SilentStream].map(Self::Throughout));
        if !one_replica {
            let changes: Vec<_> = points.iter().filter(|point| !point.request.contains("/events")).collect();
            faults.extend(changes.iter().map(|&point| Self::At(point.clone(), Pause)));
            faults.extend(changes.get(changes.len() / 2).map(|&point| Self::At(point.clone(), RollingRestart)));
            faults.push(Self::Throughout(Weather::TwoReplicas));
        }
        faults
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
