use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

/// A master that counts the milliseconds for which it has been kept busy.
#[derive(Default)]
struct Rig {
    cache: Cache,
    busy: Arc<AtomicU64>,
}

impl Rig {
    async fn ask(&self, text: &str, credential: &str, is_refresh: bool, millis: u64) -> Knowledge {
        let (question, now) =
            (Question::public(text).large(text.starts_with("large")), Instant::now());
        let (newer_by, first_by) = (now + Duration::from_secs(1), now + Duration::from_secs(5));
        let (busy, is_revoked) = (self.busy.clone(), credential == "revoked");
        let read = async move {
            sleep(Duration::from_millis(millis)).await;
            busy.fetch_add(millis, Ordering::Relaxed);
            if is_revoked {
                Err(Error::new(ErrorKind::Denied, "no"))
            } else {
                Ok(Arc::new(()) as Value)
            }
        };
        self.cache
            .ask(&question, Asker { credential, is_refresh, newer_by, first_by }, || read.boxed())
            .await
    }

    /// Keeps pages open for ten minutes. Returns the part of that time for which the master was busy, and the age of each
    /// page's answer at the end.
    async fn keep_open(&self, pages: &[(String, u64)]) -> (f64, Vec<Duration>) {
        let (started, mut ages) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_mins(10) {
            sleep(Duration::from_secs(2)).await;
            self.cache.state().sweep();
            let known =
                join_all(pages.iter().map(|(text, millis)| self.ask(text, "a", true, *millis)))
                    .await;
            ages =
                known.into_iter().map(|known| known.answer.unwrap().asked_at.elapsed()).collect();
        }
        (self.busy.load(Ordering::Relaxed) as f64 / started.elapsed().as_millis() as f64, ages)
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_pages_that_ask_the_same_cost_what_one_does() {
    let cost = async |pages| Rig::default().keep_open(&vec![("same".into(), 20); pages]).await.0;
    let one = cost(1).await;
    assert!(one > 0.009 && cost(50).await == one, "{one}");
}

#[tokio::test(start_paused = true)]
async fn different_pages_keep_within_one_budget_and_the_cheap_ones_stay_young() {
    let pages =
        Vec::from_iter((0..50).map(|page| (page.to_string(), if page < 10 { 50 } else { 1 })));
    let (busy, ages) = Rig::default().keep_open(&pages).await;
    assert!((0.8 * BUDGET..1.05 * BUDGET).contains(&busy), "{busy}");
    assert!(ages[10..].iter().all(|age| age.as_secs() < 5), "{ages:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stall_gives_the_old_answer_at_once_and_slows_no_later_read() {
    let rig = Rig::default();
    let age = |known: Knowledge| known.answer.unwrap().asked_at.elapsed().as_secs();
    rig.ask("q", "a", true, 1).await;
    sleep(Duration::from_secs(2)).await;
    let stalled = rig.ask("q", "a", true, 12_000).await;
    assert!(stalled.reading_since.is_some());
    assert_eq!(age(stalled), 3);
    sleep(Duration::from_secs(12)).await;
    assert_eq!(age(rig.ask("q", "a", true, 1).await), 0);
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_one_credential_is_not_that_of_another() {
    let rig = Rig::default();
    let (revoked, good) =
        tokio::join!(rig.ask("q", "revoked", false, 5), rig.ask("q", "good", false, 5));
    assert!(good.answer.is_some() && good.failure_of("good").is_none());
    assert!(revoked.answer.is_none() && revoked.failure_of("revoked").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_opened_after_a_change_takes_no_answer_from_before_it() {
    let rig = Rig::default();
    let opened = async {
        sleep(Duration::from_millis(50)).await;
        rig.cache.note_change();
        (Instant::now(), rig.ask("q", "a", false, 100).await)
    };
    let (_, (changed_at, known)) = tokio::join!(rig.ask("q", "b", true, 100), opened);
    assert!(known.answer.unwrap().asked_at >= changed_at);
}

#[tokio::test(start_paused = true)]
async fn a_slow_read_from_before_a_change_is_not_kept_by_the_refreshes_of_that_page() {
    let rig = Rig::default();
    rig.ask("q", "a", true, 900).await;
    sleep(Duration::from_secs(60)).await;
    rig.ask("q", "a", true, 3000).await;
    rig.cache.note_change();
    let changed_at = Instant::now();
    assert!(rig.ask("q", "a", false, 1).await.answer.unwrap().asked_at < changed_at);
    sleep(Duration::from_secs(2)).await;
    assert!(rig.ask("q", "a", true, 1).await.answer.unwrap().asked_at >= changed_at);
}

#[tokio::test(start_paused = true)]
async fn what_has_timed_out_is_asked_again_only_by_a_page_that_is_opened() {
    let rig = Rig::default();
    rig.ask("q", "a", false, 1_000_000).await;
    sleep(READ_TIMEOUT).await;
    assert!(rig.ask("q", "a", true, 1).await.failure_of("a").is_some());
    assert!(rig.ask("q", "a", false, 1).await.answer.is_some());
}

#[tokio::test(start_paused = true)]
async fn large_answers_are_few_and_push_out_no_others() {
    let rig = Rig::default();
    rig.ask("small", "a", false, 1).await;
    for number in 0..300 {
        rig.ask(&format!("large {number}"), "a", false, 1).await;
    }
    let state = rig.cache.state();
    assert!(state.entries.len() == 201 && state.entries.keys().any(|each| each.text == "small"));
}
