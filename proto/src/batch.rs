//! Every message on a stream is a batch. That saves system calls under load, and keeps a slow
//! reader within HTTP/2's allowance for small unread frames.

use futures_util::stream::{self, Stream, StreamExt};
use prost::Message;

/// Well under the limit on a message, so that a batch can be one item of another.
const BATCH_BYTES: usize = 1 << 20;
/// What an item's tag and length add at most.
const FRAMING_BYTES: usize = 6;
const BATCH_ITEMS: usize = 512;

/// Groups items, in order, so that each group fits in one message.
pub fn batches<M: Message>(items: impl IntoIterator<Item = M>) -> impl Iterator<Item = Vec<M>> {
    let mut items =
        items.into_iter().map(|item| (item.encoded_len() + FRAMING_BYTES, item)).peekable();
    std::iter::from_fn(move || {
        let (mut bytes, first) = items.next()?;
        let mut batch = vec![first];
        while let Some((more, item)) = items.next_if(|(more, _)| bytes + more <= BATCH_BYTES) {
            bytes += more;
            batch.push(item);
        }
        Some(batch)
    })
}

/// Groups the items of a stream that are ready together. It never waits for more.
pub fn batched<M: Message>(items: impl Stream<Item = M>) -> impl Stream<Item = Vec<M>> {
    items.ready_chunks(BATCH_ITEMS).flat_map(|ready| stream::iter(batches(ready)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_fits_in_a_message_and_an_outsize_item_goes_alone() {
        let items = [400, 400, 400, 2000, 1, 1].map(|kib| vec![0_u8; kib << 10]);
        assert_eq!(batches(items).map(|batch| batch.len()).collect::<Vec<_>>(), [2, 1, 1, 2]);
    }
}
