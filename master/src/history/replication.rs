//! A standby copies the leader's history and events, so that it has them if it takes over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use offerd_model::Term;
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

/// Keeps both archives up to date with the leader's, until the future is dropped.
pub(crate) async fn copy_from(leader: Access, archives: Archives) {
    tokio::join!(
        copy(&leader, &archives, ArchiveKind::History),
        copy(&leader, &archives, ArchiveKind::Events)
    );
}

async fn copy(leader: &Access, archives: &Archives, kind: ArchiveKind) {
    let archive = archives.get(kind);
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
    let events = kind == ArchiveKind::Events;
    let ends = block_in_place(|| archive.segments())
        .into_iter()
        .map(|segment| (segment.name.0, position(segment.name, segment.bytes)));
    let request = v1::CopyHistoryRequest {
        have: BTreeMap::from_iter(ends).into_values().collect(),
        dropped: dropped.map(|last| position(last, 0)),
        events,
    };
    let piece = timeout(CALL_TIMEOUT, leader.copy_history(request)).await??.into_inner();
    // A leader that keeps no events ignores the field, and answers from its history.
    if piece.events != events {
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
        }
        *dropped = archive.prune(retention).max(*dropped);
        Ok(piece.at.is_some())
    })
}
