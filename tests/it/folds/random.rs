//! A random history of releases, rollbacks, kills and bad events, beside a writer that never rests.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    First,
    Doubled,
    WithTips,
    /// `First`, on a follower that knows nothing of rechecks.
    Unaware,
}

/// A follower on a runtime of its own, which a kill ends wherever its tasks are.
struct Instance {
    release: Release,
    follower: Follower,
    runtime: Option<Runtime>,
}

impl Instance {
    async fn start(release: Release, db: &Database, store: &Store) -> Self {
        async fn follow<T: Fold>(db: &Database, runtime: &Runtime, source: impl Source<T>) -> Follower {
            // A client of its own, whose connections end with the runtime.
            let (client, options) = (db.client(), options(db));
            let start = async move { Sink::connect(client, options).await?.follow(source, quick().heartbeat(BEAT)) };
            runtime.spawn(start).await.unwrap().unwrap()
        }
        const BEAT: Duration = Duration::from_millis(700);
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let follower = match release {
            Release::First => follow(db, &runtime, store.source::<First>()).await,
            Release::Doubled => follow(db, &runtime, store.source::<Doubled>()).await,
            Release::WithTips => follow(db, &runtime, store.source::<WithTips>()).await,
            Release::Unaware => follow(db, &runtime, Unaware(store.source::<First>())).await,
        };
        Self { release, follower, runtime: Some(runtime) }
    }

    async fn end(self, is_killed: bool) {
        if !is_killed {
            // An unaware follower may have stopped at a bad event.
            let _ = self.follower.shutdown().await;
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Every event has a tip of 1, so a default shows as a row whose tips are not its version.
async fn assert_no_default(db: &Database) {
    for wrong in [
        "SELECT countIf(tips != version) FROM $db.sales_order_history_flat",
        "SELECT countIf(tip IS NULL) FROM $db.sales_order_event_paid",
    ] {
        assert!(db.try_query(wrong, "TSV").await.ok().is_none_or(|count| count.trim() == "0"), "{wrong}");
    }
}

/// The follower's last rows, and the newest commits of each definition.
const DIAGNOSIS: &str = "
    SELECT * FROM (SELECT toString((version, seen_at, position, release, parked, recheck)) FROM $db.sales_order_followers
        ORDER BY version DESC LIMIT 12)
    UNION ALL SELECT toString((state_fingerprint, count(), groupArrayLast(5)(commit_id)))
        FROM $db.sales_order_state_events FINAL GROUP BY state_fingerprint";

async fn play(seed: u64, db: &Database, store: &Store, is_writing: &AtomicBool) {
    let (mut rng, mut instances, mut story) = (fastrand::Rng::with_seed(seed), Vec::<Instance>::new(), Vec::new());
    for _ in 0..rounds(3, 12) {
        is_writing.store(true, Ordering::Relaxed);
        let mut bad_events = Vec::new();
        for _ in 0..5 {
            match rng.u8(..6) {
                0 if !instances.is_empty() => {
                    let (instance, is_killed) = (instances.swap_remove(rng.usize(..instances.len())), rng.bool());
                    story.push(format!("end {:?}, killed: {is_killed}", instance.release));
                    instance.end(is_killed).await;
                }
                1 => {
                    let id = rng.u8(..20).to_string();
                    story.push(format!("a bad event in {id}"));
                    bad_events.push((store.append(&id, r#"{"cents":"12,50"}"#), id));
                }
                _ if instances.len() < 3 => {
                    let release =
                        rng.choice([Release::First, Release::Doubled, Release::WithTips, Release::Unaware]).unwrap();
                    story.push(format!("start {release:?}"));
                    instances.push(Instance::start(release, db, store).await);
                }
                _ => {}
            }
            sleep(Duration::from_millis(rng.u64(..500))).await;
            assert_no_default(db).await;
        }
        if instances.iter().all(|instance| instance.release == Release::Unaware) {
            instances.push(Instance::start(Release::WithTips, db, store).await);
        }
        rng.shuffle(&mut instances);
        instances.sort_by_key(|instance| instance.release == Release::Unaware);
        for instance in instances.split_off(1) {
            let is_killed = rng.bool();
            story.push(format!("end {:?}, killed: {is_killed}", instance.release));
            instance.end(is_killed).await;
        }
        for (version, id) in bad_events {
            store.edit(&id, version, |event| event.payload = r#"{"cents":1250,"tip":1}"#.into());
        }
        is_writing.store(false, Ordering::Relaxed);

        let Instance { release, follower, .. } = &instances[0];
        let is_done = async || go_round(follower).await.is_ok();
        let ended = timeout(Duration::from_secs(120), eventually("the tables are current", is_done)).await;
        assert!(ended.is_ok(), "seed {seed}: {story:#?} {:?}", follower.status());
        let factor = if *release == Release::Doubled { 2 } else { 1 };
        let context = format!("seed {seed}, with {release:?} left: {story:#?}\n{}", db.query(DIAGNOSIS).await);
        assert!(shown(db).await == store.expected(factor), "{context}");
        if *release == Release::WithTips {
            let wrong = db.try_query("SELECT countIf(tips != version) FROM $db.sales_order_history_flat", "TSV").await;
            assert!(wrong.is_ok_and(|count| count.trim() == "0"), "{context}");
        }
        story.push("checked".to_owned());
    }
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn with_one_release_left_the_views_equal_its_fold() {
    let first = std::env::var("FAULT_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + rounds(1, 10) {
        let (db, store, is_writing) = (Database::new(), Store::of(20, 2), AtomicBool::new(true));
        let write = async {
            let mut rng = fastrand::Rng::with_seed(seed);
            loop {
                if is_writing.load(Ordering::Relaxed) {
                    store.pay(&rng.u8(..30).to_string(), rng.u64(100..200));
                }
                sleep(Duration::from_millis(80)).await;
            }
        };
        tokio::select! {
            () = play(seed, &db, &store, &is_writing) => {}
            () = write => {}
        }
    }
}
