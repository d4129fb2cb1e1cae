//! A standby copies the leader's history and events, so that it has them if it takes over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use offerd_model::gap::{Gap, GapCause};
use offerd_model::{Term, Time};
use offerd_proto::v1::job_service_client::JobServiceClient;
use offerd_proto::{Access, Connection, convert, v1};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::archive::SegmentName;
use super::{Archive, ArchiveKind, Archives, Retention};

const POLL_EVERY: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A few failures in a row are most likely a change of leader, so only this many are worth a warning.
const WARN_AFTER: u64 = 20;
const PIECE_BYTES: u64 = 1 << 20;

fn position((term, segment): SegmentName, offset: u64) -> v1::HistoryPosition {
    v1::HistoryPosition { term: term.0, segment, offset }
}

/// The leader's answer to a standby: the first bytes of `archive` that the standby lacks, if any.
pub(crate) fn next_piece(
    archive: &Archive,
    request: &v1::CopyHistoryRequest,
    retention: Retention,
) -> io::Result<v1::HistoryPiece> {
    let have: BTreeMap<_, _> =
        request.have.iter().map(|end| (Term(end.term), (end.segment, end.offset))).collect();
    let dropped = request.dropped.map(|last| (Term(last.term), last.segment));
    let mut piece = v1::HistoryPiece {
        max_age: convert::put_duration(retention.age),
        max_bytes: retention.bytes,
        events: request.events,
        excess: request.excess,
        gaps: archive.lasting_gaps().into_iter().map(Into::into).collect(),
        unwritten_since: archive.unwritten_since().and_then(convert::put_time),
        ..Default::default()
    };
    for segment in archive.segments() {
        let (term, number) = segment.name;
        let copied_to = have.get(&term).copied();
        if Some(segment.name) <= dropped
            || segment.bytes == 0
            || copied_to >= Some((number, segment.bytes))
        {
            continue;
        }
        let offset = match copied_to {
            Some((last, offset)) if last == number => offset,
            _ => 0,
        };
        let length = (segment.bytes - offset).min(PIECE_BYTES) as usize;
        piece.data = archive.read(segment.name, offset, length)?;
        piece.at = Some(position(segment.name, offset));
        piece.modified_at = convert::put_time(segment.modified_at);
        break;
    }
    Ok(piece)
}

/// Keeps the archives up to date with the leader's, until the future is dropped.
pub(crate) async fn copy_from(leader: Access, archives: Archives) {
    join_all(ArchiveKind::ALL.map(|kind| copy(&leader, &archives, kind))).await;
}

/// Closes any mark that this master left when it led, and opens one for all that it has yet to copy.
fn begin_copying(archive: &Archive, archives: &Archives) {
    let is_own = |cause| matches!(cause, GapCause::Crash | GapCause::Unwritten);
    archive.marks().close(is_own, SystemTime::now().into());
    if archive.marks().open_mark().is_none() {
        archive.marks().set_open(Some((GapCause::NotCopied, archives.last_written())));
    }
}

/// Takes on the leader's marks. `asked_at` is when the standby asked for a piece, and was told that it lacks none.
fn note_caught_up(archive: &Archive, piece: &v1::HistoryPiece, asked_at: Time) {
    let own = archive.lasting_gaps();
    for gap in piece.gaps.iter().map(|&gap| Gap::from(gap)).filter(|gap| !own.contains(gap)) {
        archive.marks().add(gap);
    }
    let unwritten = convert::optional_time(piece.unwritten_since);
    let open = unwritten.map_or((GapCause::Takeover, asked_at), |from| (GapCause::Unwritten, from));
    archive.marks().set_open(Some(open));
}

async fn copy(leader: &Access, archives: &Archives, kind: ArchiveKind) {
    let archive = archives.get(kind);
    block_in_place(|| begin_copying(&archive, archives));
    let (mut dropped, mut failures) = (None, 0);
    loop {
        let copy_on = async {
            let mut service = JobServiceClient::new(offerd_proto::connect(leader).await?);
            loop {
                let may_lack_more = copy_piece(&mut service, &archive, kind, &mut dropped).await?;
                failures = 0;
                sleep(if may_lack_more { Duration::ZERO } else { POLL_EVERY }).await;
            }
        };
        let Err(error): Result<Infallible, Box<dyn Error + Send + Sync>> = copy_on.await;
        failures += 1;
        if failures == WARN_AFTER {
            tracing::warn!(%error, ?archive, "cannot copy from the leader; trying again");
        }
        sleep(POLL_EVERY).await;
    }
}

/// Copies one piece, and returns whether there may be more. `dropped` is the last segment that this
/// standby has pruned, which the leader must not send again.
async fn copy_piece(
    leader: &mut JobServiceClient<Connection>,
    archive: &Archive,
    kind: ArchiveKind,
    dropped: &mut Option<SegmentName>,
) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let (events, excess) = (kind != ArchiveKind::History, kind == ArchiveKind::ExcessEvents);
    let asked_at = SystemTime::now().into();
    let ends = block_in_place(|| archive.segments())
        .into_iter()
        .map(|segment| (segment.name.0, position(segment.name, segment.bytes)));
    let request = v1::CopyHistoryRequest {
        have: BTreeMap::from_iter(ends).into_values().collect(),
        dropped: dropped.map(|last| position(last, 0)),
        events,
        excess,
    };
    let piece = timeout(CALL_TIMEOUT, leader.copy_history(request)).await??.into_inner();
    // A leader of an earlier release that has no such archive ignores the field, and answers from another.
    if (piece.events, piece.excess) != (events, excess) {
        block_in_place(|| archive.marks().set_open(None));
        return Ok(false);
    }
    let retention = Retention {
        age: convert::duration(piece.max_age)?.ok_or("it has no bounds")?,
        bytes: piece.max_bytes,
    };
    block_in_place(|| {
        if let Some(at) = piece.at {
            let modified_at =
                convert::optional_time(piece.modified_at).map_or_else(SystemTime::now, Into::into);
            archive.write((Term(at.term), at.segment), at.offset, &piece.data, modified_at)?;
        } else {
            note_caught_up(archive, &piece, asked_at);
        }
        *dropped = archive.prune(retention).max(*dropped);
        Ok(piece.at.is_some())
    })
}
