//! All five controllers through everything at once: a slow and failing API server, slow services, a noisy
//! tenant, a restart of the API server and a restore of etcd.

mod aftermath;
mod stage;
mod tenants;

use std::cell::Cell;
use std::time::{Duration, Instant};

use quintet_tests::{World, judge};
use tokio::time::{sleep, sleep_until};

use self::stage::Stage;
use self::tenants::Diary;
use crate::crowd;
use crate::table::Table;

/// How long it waits for all to be right, so that a miss has a figure too.
const AFTERMATH: Duration = Duration::from_secs(330);

pub async fn run(world: &World, table: &mut Table, length: Duration) {
    // Every credential comes due several times.
    let stage = Stage::set(world, length / 2).await;
    let (diary, edits, start) = (Diary::default(), Cell::new(0), tokio::time::Instant::now());
    world.judge.keep_looking();
    let story = async {
        stage.set_weather(true);
        tokio::select! {
            () = disasters(world, &diary, start, length) => {}
            never = crowd::make_noise(world, &["ManagedToken", "RemoteSecret"], &edits) => match never {},
            never = diary.keep_uploading(&stage) => match never {},
            never = tenants::keep_rotating(world, length / 20) => match never {},
        }
        stage.set_weather(false);
        eprintln!("    the day is over");
        let (length, ended) = (start.elapsed(), Instant::now());
        loop {
            let wrong = aftermath::first_wrong(&stage, &diary).await;
            if wrong.is_none() || ended.elapsed() > AFTERMATH {
                return (length, ended.elapsed(), wrong);
            }
            sleep(Duration::from_secs(2)).await;
        }
    };
    let (length, recovery, wrong) = tokio::select! {
        end = story => end,
        never = diary.watch_credentials(&stage) => match never {},
    };

    let rate = f64::from(edits.get()) / length.as_secs_f64();
    let day = format_args!("{} s, {rate:.0} edits a second, {} tokens issued", length.as_secs(), stage.github.issued());
    table.report("The bad day", day);
    diary.report(&stage, table).await;
    let (time, finding) = world.judge.longest();
    table.check("The longest false `Ready`", format_args!("{time:.0?} {finding}"), "120 s", time <= judge::ALLOWED);
    let measured = wrong.map_or(format!("{recovery:.0?}"), |wrong| format!("after {recovery:.0?}, {wrong}"));
    table.check("From its end until all is right", measured, "120 s", recovery <= Duration::from_secs(120));
}

async fn disasters(world: &World, diary: &Diary, start: tokio::time::Instant, length: Duration) {
    let at = |percent: u32| sleep_until(start + length * percent / 100);
    at(30).await;
    eprintln!("    restarting the API server");
    world.cluster.restart_api_server().await;
    at(60).await;
    let taken = Instant::now();
    let snapshot = world.cluster.snapshot();
    at(65).await;
    eprintln!("    restoring etcd");
    let begun = Instant::now();
    world.cluster.restore(&snapshot).await;
    diary.restore.set(Some([taken, begun, Instant::now()]));
    at(100).await;
}
