//! The messages of etcd's v3 API that the master uses, each with only the fields that it needs.

use prost::{Message, Oneof};

const EQUAL: i32 = 0;
const GREATER: i32 = 1;
const LESS: i32 = 2;
const CREATE_REVISION: i32 = 1;
const VALUE: i32 = 3;
const LEASE: i32 = 4;

/// The first key after all that start with `prefix`, which is text and so does not end in 0xff.
pub(super) fn end_of(prefix: &str) -> Vec<u8> {
    let mut end = Vec::from(prefix);
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Header {
    #[prost(int64, tag = "3")]
    pub(crate) revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub(crate) create_revision: i64,
    #[prost(bytes, tag = "5")]
    pub(crate) value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub(crate) lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RangeRequest {
    #[prost(bytes, tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub(super) range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) limit: i64,
    #[prost(int64, tag = "4")]
    pub(super) revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RangeResponse {
    #[prost(message, optional, tag = "1")]
    pub(super) header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pub(super) kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) success: Vec<Op>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TxnResponse {
    #[prost(bool, tag = "2")]
    pub(super) succeeded: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Compare {
    #[prost(int32, tag = "1")]
    result: i32,
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
    #[prost(bytes, optional, tag = "7")]
    value: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "8")]
    lease: Option<i64>,
}

impl Compare {
    /// Holds if the key was created at this revision. With 0, it holds if there is no such key.
    pub(crate) fn created_at(key: String, revision: i64) -> Self {
        let create_revision = Some(revision);
        Self { result: EQUAL, target: CREATE_REVISION, key, create_revision, ..Self::default() }
    }

    pub(crate) fn has_lease(key: String, lease: i64) -> Self {
        Self { result: EQUAL, target: LEASE, key, lease: Some(lease), ..Self::default() }
    }

    pub(crate) fn below(key: String, value: Vec<u8>) -> Self {
        Self { result: LESS, target: VALUE, key, value: Some(value), ..Self::default() }
    }

    pub(crate) fn above(key: String, value: Vec<u8>) -> Self {
        Self { result: GREATER, ..Self::below(key, value) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Op {
    #[prost(oneof = "Request", tags = "2, 3")]
    request: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Request {
    #[prost(message, tag = "2")]
    Put(Put),
    #[prost(message, tag = "3")]
    Delete(Delete),
}

#[derive(Clone, PartialEq, Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Delete {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
}

impl Op {
    /// With a `lease` of 0 the key never expires.
    pub(crate) fn put(key: String, value: Vec<u8>, lease: i64) -> Self {
        Self { request: Some(Request::Put(Put { key, value, lease })) }
    }

    pub(crate) fn delete(key: String) -> Self {
        Self { request: Some(Request::Delete(Delete { key, range_end: Vec::new() })) }
    }

    pub(crate) fn delete_beneath(prefix: String) -> Self {
        Self { request: Some(Request::Delete(Delete { range_end: end_of(&prefix), key: prefix })) }
    }

    pub(crate) fn into_write(self) -> Option<(String, Option<Vec<u8>>)> {
        Some(match self.request? {
            Request::Put(put) => (put.key, Some(put.value)),
            Request::Delete(delete) => (delete.key, None),
        })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LeaseGrantRequest {
    #[prost(int64, tag = "1")]
    pub(super) seconds: i64,
}

/// The request to renew a lease, and the one to revoke it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct LeaseRequest {
    #[prost(int64, tag = "1")]
    pub(super) id: i64,
}

/// The answer to a grant or a renewal. If the lease has expired, `seconds` is not positive.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lease {
    #[prost(int64, tag = "2")]
    pub(crate) id: i64,
    #[prost(int64, tag = "3")]
    pub(crate) seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct AuthenticateRequest {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) password: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    pub(super) token: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CompactionRequest {
    #[prost(int64, tag = "1")]
    pub(super) revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct MemberStatus {
    #[prost(message, optional, tag = "1")]
    pub(crate) header: Option<Header>,
    /// The size of its file, which is what the quota limits. It shrinks only when it is defragmented.
    #[prost(int64, tag = "3")]
    pub(crate) file_bytes: i64,
    /// They include the alarms.
    #[prost(string, repeated, tag = "8")]
    pub(crate) errors: Vec<String>,
    /// The part of the file that is not free to be used again.
    #[prost(int64, tag = "9")]
    pub(crate) bytes_in_use: i64,
}
