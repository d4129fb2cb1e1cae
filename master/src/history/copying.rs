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

use super::archive::Name;
use super::{Archive, Archives, Bounds};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Fewer failures in a row are most likely a change of leader.
const WARN_AFTER: u64 = 20;
const PIECE_BYTES: u64 = 1 << 20;

fn position((term, segment): Name, offset: u64) -> v1::HistoryPosition {
    v1::HistoryPosition { term: term.0, segment, offset }
}

/// The leader's side.
pub(crate) fn next_piece(
    archive: &Archive,
    request: &v1::CopyHistoryRequest,
    bounds: Bounds,
) -> io::Result<v1::HistoryPiece> {
    let have: BTreeMap<_, _> =
        request.have.iter().map(|end| (Term(end.term), (end.segment, end.offset))).collect();
    let dropped = request.dropped.map(|last| (Term(last.term), last.segment));
    let mut piece = v1::HistoryPiece {
        max_age: convert::put_duration(bounds.age),
        max_bytes: bounds.bytes,
        events: request.events,
        ..Default::default()
    };
    for segment in archive
        .segments()
        .into_iter()
        .filter(|segment| Some(segment.name) > dropped && segment.bytes > 0)
    {
        let ((term, number), end) = (segment.name, have.get(&segment.name.0).copied());
        if end < Some((number, segment.bytes)) {
            let offset = end.filter(|&(last, _)| last == number).map_or(0, |(_, offset)| offset);
            piece.data = archive.read(
                (term, number),
                offset,
                (segment.bytes - offset).min(PIECE_BYTES) as usize,
            )?;
            (piece.at, piece.modified_at) =
                (Some(position(segment.name, offset)), convert::put_time(segment.modified_at));
            break;
        }
    }
    Ok(piece)
}

/// For as long as it is polled.
pub(crate) async fn copy_from(leader: Access, archives: Archives) {
    tokio::join!(copy(&leader, archives.history, false), copy(&leader, archives.events, true));
}

async fn copy(leader: &Access, archive: Archive, events: bool) {
    let (mut dropped, mut failures) = (None, 0);
    loop {
        let copy_on = async {
            let mut service = JobServiceClient::new(offerd_proto::connect(leader).await?);
            loop {
                let may_lack_more =
                    copy_piece(&mut service, &archive, events, &mut dropped).await?;
                failures = 0;
                sleep(if may_lack_more { Duration::ZERO } else { LOOK_EVERY }).await;
            }
        };
        let Err(error): Result<Infallible, Box<dyn Error + Send + Sync>> = copy_on.await;
        failures += 1;
        if failures == WARN_AFTER {
            tracing::warn!(%error, ?archive, "cannot copy from the leader; trying again");
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn copy_piece(
    leader: &mut JobServiceClient<Connection>,
    archive: &Archive,
    events: bool,
    dropped: &mut Option<Name>,
) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let ends = block_in_place(|| archive.segments())
        .into_iter()
        .map(|segment| (segment.name.0, position(segment.name, segment.bytes)));
    let request = v1::CopyHistoryRequest {
        have: BTreeMap::from_iter(ends).into_values().collect(),
        dropped: dropped.map(|last| position(last, 0)),
        events,
    };
    let piece = timeout(CALL_TIMEOUT, leader.copy_history(request)).await??.into_inner();
    if piece.events != events {
        return Ok(false);
    }
    let bounds = Bounds {
        age: convert::duration(piece.max_age)?.ok_or("it has no bounds")?,
        bytes: piece.max_bytes,
    };
    block_in_place(|| {
        if let Some(at) = piece.at {
            let modified_at =
                convert::optional_time(piece.modified_at).map_or_else(SystemTime::now, Into::into);
            archive.write((Term(at.term), at.segment), at.offset, &piece.data, modified_at)?;
        }
        *dropped = archive.prune(bounds).max(*dropped);
        Ok(piece.at.is_some())
    })
}
